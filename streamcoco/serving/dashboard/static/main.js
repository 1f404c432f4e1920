// Polls for data, and shows one of three screens: the token form, the empty state or the stream.

const POLL_MILLISECONDS = 1000;
const TIMEOUT_MILLISECONDS = 10000;
const TOKEN_KEY = "streamcoco-token";
const pageUrl = location.origin + location.pathname.replace(/\/$/, "");

let charts;
let timer;
let latestPoll = 0;

function showScreen(shown) {
  for (const id of ["login", "empty", "content"]) byId(id).hidden = id !== shown;
  byId("streams").hidden = shown !== "content";
}

function showConnection(text, tone) {
  Object.assign(byId("connection"), { textContent: text, className: `pill ${tone}` });
  document.body.classList.toggle("stale", tone === "bad");
}

function showStreams(streams, view) {
  const select = byId("streams");
  const query = (stream, version) => String(new URLSearchParams({ stream, model_version: version }));
  const listed = JSON.stringify(streams);
  if (select.dataset.listed !== listed) {  // Rebuilding would close the open menu.
    select.dataset.listed = listed;
    select.replaceChildren(
      ...streams.map(([stream, version]) => new Option(version ? `${stream} · ${version}` : stream, query(stream, version))),
    );
  }
  const shown = query(view.stream, view.model_version);
  if (select.value !== shown) select.value = shown;
}

function show({ server, streams, window: view, history: past }) {
  showConnection("Live", "good");
  showScreen(view ? "content" : "empty");
  if (!view) {
    document.title = "streamcoco";
    showEmpty(server, pageUrl.replace(/\/dashboard$/, ""), TOKEN_KEY in sessionStorage);
    return;
  }
  showStreams(streams, view);
  showVerdict(view);
  showTiles(view, server);
  showClasses(view);
  showChanges(view);
  showTrust(view);
  charts ??= makeCharts();
  for (const chart of charts) chart.show({ ...past, after: view.shadow ? past.proposed : past.served });
}

function askForToken() {
  byId("login-error").textContent = TOKEN_KEY in sessionStorage ? "That token was refused." : "";
  sessionStorage.removeItem(TOKEN_KEY);
  showConnection("Locked", "warn");
  showScreen("login");
  byId("token").focus();
}

/** The data, or null when the token is missing or wrong. */
async function fetchData() {
  const token = sessionStorage.getItem(TOKEN_KEY);
  // A header holds bytes, and the service compares them with the token's UTF-8.
  const bytes = token && String.fromCharCode(...new TextEncoder().encode(token));
  const response = await fetch(`${pageUrl}/data${location.search}`, {
    headers: token ? { Authorization: `Bearer ${bytes}` } : {},
    signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS),
  });
  if (response.status === 401) return null;
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

async function poll() {
  clearTimeout(timer);
  const thisPoll = ++latestPoll;
  const data = await fetchData().catch((error) => error);
  if (thisPoll !== latestPoll) return;  // Another stream was chosen meanwhile.
  if (data === null) return askForToken();
  timer = setTimeout(poll, POLL_MILLISECONDS);
  if (data instanceof Error) showConnection("No answer from the service. Retrying.", "bad");
  else show(data);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(TOKEN_KEY, byId("token").value.trim());
  byId("token").value = "";
  poll();
});

byId("streams").addEventListener("change", (event) => {
  history.replaceState(null, "", `?${event.target.value}`);
  poll();
});

// A request that is sure to be refused would only add to the count of refusals.
if (document.body.dataset.status === "401" && !(TOKEN_KEY in sessionStorage)) askForToken();
else poll();
