// Every request that the pages make. `recommender.Recommend({ userId })` calls the gRPC method of that name.

const TIMEOUT_MS = 30_000;
const UNREACHABLE_MESSAGE = "The server does not answer. Check that `lineartag up` is running.";

let secret;

/** Sets the key or token that every later call sends. */
export const setSecret = (newSecret) => (secret = newSecret);

export class ApiError extends Error {
  /** `status` is a gRPC code's name, such as "NOT_FOUND". */
  constructor({ status, message, details = [] }) {
    // The message begins with the field's path, which is not useful to an end user.
    const violations = details.flatMap((detail) => detail.fieldViolations ?? []);
    super(violations.map((violation) => violation.description).join("; ") || message);
    this.status = status;
  }
}

async function callMethod(path, request = {}, { keepalive = false, as = secret } = {}) {
  let response, reply;
  try {
    response = await fetch(path, {
      method: "POST",
      headers: { "Content-Type": "application/json", Authorization: `Bearer ${encodeURIComponent(as)}` },
      body: JSON.stringify(request),
      signal: AbortSignal.timeout(TIMEOUT_MS),
      keepalive,
    });
    reply = await response.json();
  } catch {
    throw new ApiError({ status: "UNAVAILABLE", message: UNREACHABLE_MESSAGE });
  }
  if (response.status === 401 && as === secret) dispatchEvent(new Event("unauthenticated"));
  if (!response.ok) throw new ApiError(reply.error);
  return reply;
}

const createServiceStub = (name) =>
  new Proxy({}, { get: (_, method) => callMethod.bind(null, `/lineartag.v1.${name}/${method}`) });

export const access = createServiceStub("AccessService");
export const recommender = createServiceStub("RecommenderService");
export const intake = createServiceStub("IntakeService");
export const tagging = createServiceStub("TaggingService");
export const operations = createServiceStub("OperationsService");

/** The rows in `field` of a paged method's first pages, or of all. */
export async function readPages(method, request, field, pageCount = Infinity) {
  const first = await method(request);
  const rows = [...first[field]];
  let pageToken = first.nextPageToken;
  for (let page = 1; pageToken && page < pageCount; page++) {
    const reply = await method({ ...request, pageToken });
    rows.push(...reply[field]);
    pageToken = reply.nextPageToken;
  }
  return { rows, first, hasMore: Boolean(pageToken) };
}

/** Returns a `.catch` handler that turns NOT_FOUND into `value`. */
export const ignoreNotFound = (value) => (error) => {
  if (error.status !== "NOT_FOUND") throw error;
  return value;
};
