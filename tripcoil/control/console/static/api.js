// The token is kept in this origin's storage and sent as a header. With no cookie, other sites cannot use it.

const KEY = "tripcoil.token";
const TIMEOUT_MS = 15000;

class RequestError extends Error {
  constructor(status, message, answer) {
    super(message);
    Object.assign(this, { status, answer });
  }
}

export const token = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export function signIn(secret, remember = false) {
  (remember ? localStorage : sessionStorage).setItem(KEY, secret.replace(/[^ -~]/g, "?")); // a header must be ASCII
}

/** A link with a wrong token must not erase the token that this browser remembers. */
export const dropRefusedToken = () => (sessionStorage.getItem(KEY) ? sessionStorage : localStorage).removeItem(KEY);

function forget() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}

export function signOut() {
  forget();
  tabs.postMessage({ signedOut: true });
}

// A link that is opened in a new tab gets none of this tab's storage, so a new tab asks the others of this origin.
const tabs = new BroadcastChannel(KEY);
if (!token()) tabs.postMessage({ asks: true });
tabs.onmessage = ({ data: { asks, secret, signedOut } }) => {
  if (asks) return token() && tabs.postMessage({ secret: token() });
  if (signedOut) forget();
  else if (!token()) signIn(secret);
  dispatchEvent(new Event("refresh"));
};

export function query(params = {}) {
  const text = new URLSearchParams(Object.entries(params).filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

async function send(path, options = {}) {
  const headers = { Authorization: `Bearer ${token()}`, "Content-Type": "application/json" };
  const request = fetch(`v1/${path}`, { ...options, headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  const response = await request.catch(() => Promise.reject(new RequestError(0, "the server does not answer")));
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  throw new RequestError(response.status, answer.error ?? `the server answered ${response.status}`, answer);
}

export const get = async (path, params) => (await send(path + query(params))).json();

export const post = async (path, body) => (await send(path, { method: "POST", body: JSON.stringify(body) })).json();

export async function download(name, params) {
  const href = URL.createObjectURL(await (await send(name + query(params))).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}
