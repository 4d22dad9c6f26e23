import { readFileSync, writeFileSync } from 'node:fs';
import { REFERENCE, refresh } from './page.ts';

writeFileSync(REFERENCE, refresh(readFileSync(REFERENCE, 'utf8')));
