/** The part of the protobuf wire format that the kubelet's plugin APIs use: strings and nested messages. */

const VARINT = 0;
const LENGTH_DELIMITED = 2;

export type Field = readonly [number: number, value: string | Buffer];

export function encode(fields: readonly Field[]): Buffer {
  return Buffer.concat(
    fields.flatMap(([number, value]) => {
      const bytes = Buffer.from(value);
      return [varint((number << 3) | LENGTH_DELIMITED), varint(bytes.length), bytes];
    }),
  );
}

/** Every value of one string or message field. */
export function valuesOf(message: Buffer, number: number): Buffer[] {
  let offset = 0;
  const readVarint = (): number => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = message.readUInt8(offset++);
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
  };

  const values: Buffer[] = [];
  while (offset < message.length) {
    const tag = readVarint();
    const length = readVarint();
    if ((tag & 7) === VARINT) continue;
    if ((tag & 7) !== LENGTH_DELIMITED) throw new Error(`unexpected wire type ${tag & 7}`);
    if (tag >> 3 === number) values.push(message.subarray(offset, offset + length));
    offset += length;
  }
  return values;
}

export function textOf(message: Buffer, number: number): string {
  return valuesOf(message, number).at(-1)?.toString() ?? '';
}

function varint(value: number): Buffer {
  return value < 128 ? Buffer.of(value) : Buffer.concat([Buffer.of((value & 127) | 128), varint(value >>> 7)]);
}
