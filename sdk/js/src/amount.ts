/** Reads base units as the wire has them. Anything but the digits of an i128 gives undefined. */
export function parseAmount(text: unknown): bigint | undefined {
  if (typeof text !== "string" || !/^(0|[1-9]\d{0,38})$/.test(text)) return undefined;
  const amount = BigInt(text);
  return amount < 2n ** 127n ? amount : undefined;
}

export function positiveAmount(name: string, text: unknown): bigint {
  const amount = parseAmount(text);
  if (!amount) throw new Error(`${name} must be a string of base units above zero, not ${JSON.stringify(text)}`);
  return amount;
}

export const min = (a: bigint, b: bigint) => (a < b ? a : b);
export const max = (a: bigint, b: bigint) => (a > b ? a : b);
