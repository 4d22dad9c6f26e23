import { readFileSync, writeFileSync } from 'node:fs';
import { OPERATIONS, refreshCauses } from './causes.ts';
import { REFERENCE, refresh } from './page.ts';

writeFileSync(REFERENCE, refresh(readFileSync(REFERENCE, 'utf8')));
writeFileSync(OPERATIONS, refreshCauses(readFileSync(OPERATIONS, 'utf8')));
