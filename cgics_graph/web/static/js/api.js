// Requests to the server.

const token = new URLSearchParams(location.search).get("token") ?? "";

export const CONFLICT = 409;
export const UNREACHABLE = 0;

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function address(path, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null);
  return `/api/${path}?${new URLSearchParams([...given, ["token", token]])}`;
}

async function request(url, options) {
  let response;
  try {
    response = await fetch(url, options);
  } catch {
    throw new ApiError("The server does not answer. Is `cgics ui` still running?", UNREACHABLE);
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new ApiError(body.message ?? `The server answered with status ${response.status}.`, response.status);
}

export const get = async (path, parameters) => (await request(address(path, parameters))).json();

export async function post(path, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await request(address(path), options)).json();
}

export const getPicture = async (parameters) =>
  createImageBitmap(await (await request(address("picture", parameters))).blob());
