// JSON that keeps long integers, such as order numbers, digit for digit.

function keepDigits(_, value, { source }) {
  const rounded = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source);
  return rounded ? JSON.rawJSON(source) : value;
}

export const parseJson = (text) => JSON.parse(text, /\d{16}/.test(text) ? keepDigits : undefined);
export const isCollection = (value) => value !== null && typeof value === "object" && !JSON.isRawJSON(value);
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
