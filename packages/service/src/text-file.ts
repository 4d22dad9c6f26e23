/** The text of a file without its byte-order mark. PowerShell's `>` writes UTF-16, and kubectl reads it. */
export function decodeText(bytes: Buffer): string {
  const mark = bytes.toString('hex', 0, 2);
  // The decoder for big-endian text is missing from builds of Node without ICU.
  const littleEndian = mark === 'feff' ? Buffer.from(bytes.subarray(0, bytes.length & ~1)).swap16() : bytes;
  return littleEndian.toString(mark === 'fffe' || mark === 'feff' ? 'utf16le' : 'utf8').replace(/^\uFEFF/, '');
}
