// Between the API's values and the JSON of the Rust types, guided by shapes generated from those.

import { check_filter } from './generated/core.js';
import { definitions } from './generated/shapes.js';

type Leaf = 'boolean' | 'integer' | 'id' | 'string' | 'duration' | 'bytes' | 'event' | 'filter';
export type Shape = Leaf | { named: string } | { option: Shape } | { list: Shape } | { outcome: Shape };
type Fields = Record<string, Shape>;
type Variants = Record<string, { fields: Fields; isNewtype: boolean }>;
export type Definition = ({ fields: Fields } | { names: string[] } | { variants: Variants }) & {
  default: object | string | null;
};
type Members = Record<string, unknown>;

// A record that starts with a byte order mark has to keep it.
const utf8 = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });

/** Checks a caller's value, and names the part at fault by its `path`. */
export function toRust(shape: Shape, value: unknown, path: string): unknown {
  if (typeof shape === 'string') return leafToRust(shape, value, path);
  if ('option' in shape) return value == null ? null : toRust(shape.option, value, path);
  if ('list' in shape) {
    expect(Array.isArray(value), path, 'an array');
    return Array.from(value, (item, at) => toRust(shape.list, item, `${path}[${at}]`));
  }
  if ('outcome' in shape) {
    const { ok, error } = members(value, path);
    return ok ? { Ok: null } : { Err: toRust(shape.outcome, error, `${path}.error`) };
  }
  const definition = definitions[shape.named];
  const given = value === undefined ? definition.default : value;
  if ('names' in definition) return oneOf(definition.names, given, path);
  if ('fields' in definition) {
    return fieldsToRust(definition.fields, members(given, path), path, definition.default !== null);
  }
  const { type, ...rest } = members(given, path);
  const name = oneOf(Object.keys(definition.variants), type, `${path}.type`);
  const { fields, isNewtype } = definition.variants[name];
  const data = fieldsToRust(fields, rest, path, false);
  const values = Object.values(data);
  return values.length === 0 ? name : { [name]: isNewtype ? values[0] : data };
}

function fieldsToRust(fields: Fields, given: Members, path: string, areOptional: boolean): Members {
  const stray = Object.keys(given).find((key) => !Object.hasOwn(fields, key));
  if (stray !== undefined) throw new TypeError(`${path} has no field ${JSON.stringify(stray.slice(0, 80))}`);
  const present = Object.entries(fields).filter(([key]) => !areOptional || given[key] !== undefined);
  return Object.fromEntries(present.map(([key, shape]) => [key, toRust(shape, given[key], `${path}.${key}`)]));
}

function leafToRust(leaf: Leaf, value: unknown, path: string): unknown {
  switch (leaf) {
    case 'boolean':
    case 'string':
      expect(typeof value === leaf, path, `a ${leaf}`);
      return value;
    case 'integer':
      expect(Number.isSafeInteger(value), path, 'a whole number');
      return value;
    case 'id':
      return wholeNumber(value, path);
    case 'duration': {
      const total = microseconds(value, path);
      return { secs: Math.floor(total / 1e6), nanos: (total % 1e6) * 1e3 };
    }
    case 'bytes':
      return bytesToRust(bytes(value, path));
    case 'event':
      return members(value, path);
    case 'filter':
      check_filter(JSON.stringify(members(value, path)));
      return value;
  }
}

function bytesToRust(record: Uint8Array): unknown {
  try {
    return utf8.decode(record);
  } catch {
    return { base64: btoa(Array.from(record, (byte) => String.fromCharCode(byte)).join('')) };
  }
}

/** The other way. The JSON is the mesh's own, so nothing needs checking. */
export function fromRust(shape: Shape, json: unknown): unknown {
  if (shape === 'duration') {
    const { secs, nanos } = json as { secs: number; nanos: number };
    return secs * 1e3 + nanos / 1e6;
  }
  if (shape === 'bytes') {
    if (typeof json === 'string') return new TextEncoder().encode(json);
    return Uint8Array.from(atob((json as { base64: string }).base64), (char) => char.charCodeAt(0));
  }
  if (typeof shape === 'string') return json;
  if ('option' in shape) return json === null ? null : fromRust(shape.option, json);
  if ('list' in shape) return (json as unknown[]).map((item) => fromRust(shape.list, item));
  const object = json as Members;
  if ('outcome' in shape) {
    return 'Ok' in object ? { ok: true } : { ok: false, error: fromRust(shape.outcome, object.Err) };
  }
  const definition = definitions[shape.named];
  if ('names' in definition) return json;
  if ('fields' in definition) return fieldsFromRust(definition.fields, (key) => object[key]);
  if (typeof json === 'string') return { type: json };
  const [[type, data]] = Object.entries(object);
  const { fields, isNewtype } = definition.variants[type];
  return { type, ...fieldsFromRust(fields, (key) => (isNewtype ? data : (data as Members)[key])) };
}

function fieldsFromRust(fields: Fields, read: (key: string) => unknown): Members {
  return Object.fromEntries(Object.entries(fields).map(([key, shape]) => [key, fromRust(shape, read(key))]));
}

export function wholeNumber(value: unknown, path: string, max = Number.MAX_SAFE_INTEGER): number {
  const isWhole = typeof value === 'number' && Number.isInteger(value);
  expect(isWhole && value >= 0 && value <= max, path, `a whole number from 0 to ${max}`);
  return Math.abs(value);
}

export function microseconds(milliseconds: unknown, path: string): number {
  const total = typeof milliseconds === 'number' ? Math.round(milliseconds * 1e3) : NaN;
  expect(Number.isSafeInteger(total) && total >= 0, path, 'a number of milliseconds, not negative');
  return total;
}

export function bytes(value: unknown, path: string): Uint8Array {
  // `instanceof` would refuse an array from another frame or realm.
  expect(ArrayBuffer.isView(value) && Reflect.get(value, Symbol.toStringTag) === 'Uint8Array', path, 'a Uint8Array');
  return value as Uint8Array;
}

export function members(value: unknown, path: string): Members {
  expect(typeof value === 'object' && value !== null && !Array.isArray(value), path, 'an object');
  return value as Members;
}

function oneOf(names: string[], value: unknown, path: string): string {
  expect(typeof value === 'string' && names.includes(value), path, `one of ${names.join(', ')}`);
  return value;
}

function expect(holds: boolean, path: string, what: string): asserts holds {
  if (!holds) throw new TypeError(`${path} must be ${what}`);
}
