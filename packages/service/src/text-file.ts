// The "lite" entry point leaves out the tables of the legacy multi-byte encodings, which every daemon would carry.
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';

/** Decodes UTF-8, or the encoding that a byte-order mark names: PowerShell's `>` writes UTF-16, and kubectl reads it. */
export function decodeText(bytes: Uint8Array): string {
  return legacyHookDecode(bytes);
}
