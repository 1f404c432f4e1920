// Everything on the page but the charts. `view` is one window, as view.py describes it.

const isHeldBack = (view) => view.shadow || view.guard_active;
const direction = (gain) => (gain.gain_low > 0 ? 1 : gain.gain_high < 0 ? -1 : 0);

/** [tone, headline, reason]. It claims a gain or a loss only when the interval leaves out zero. */
function verdictOf(view) {
  const { recent, overall } = view;
  if (view.guard_active && !view.shadow) {
    return ["warn", "The guard is on", "The engine's changes were doing harm, so the model's own labels are served. Changes resume when they prove useful again."];
  }
  if (!recent) {
    const reason = view.corrections
      ? "Only corrections have come, and they cannot measure accuracy."
      : `The engine has proposed ${plural(view.proposed_changes, "change")}.`;
    return ["", "No feedback yet", `${reason} Send true labels for a random sample of items to see whether it helps.`];
  }
  const basis = `the latest ${plural(recent.samples, "sampled label")}`;
  const shadow = view.shadow ? "Shadow mode: the model's own labels are served. " : "";
  const [helping, harming] = view.shadow
    ? ["streamcoco would help", "streamcoco would do harm"]
    : ["streamcoco is helping", "streamcoco is doing harm"];
  if (direction(recent) > 0) {
    return ["good", helping, `${shadow}More accurate than the model alone on ${basis}, by more than chance explains.`];
  }
  if (direction(recent) < 0) {
    const advice = view.shadow ? "" : " Put the stream in shadow mode.";
    return ["bad", harming, `${shadow}Less accurate than the model alone on ${basis}, by more than chance explains.${advice}`];
  }
  const unclear = `${shadow}On ${basis}, any difference is within chance.`;
  if (!direction(overall)) return ["", "No clear difference yet", unclear];
  const longRun = `${unclear} On all ${count(overall.samples)}, it is ${points(overall.gain)} points.`;
  return direction(overall) > 0 ? ["good", "A gain in the long run", longRun] : ["warn", "A loss in the long run", longRun];
}

function showVerdict(view) {
  const [tone, headline, reason] = verdictOf(view);
  const { recent } = view;
  // The gain is that of the engine's choices, so show those wherever they were not all served.
  const unserved = isHeldBack(view) || (recent && recent.proposed !== recent.streamcoco);
  byId("verdict").className = `card ${tone}`;
  const texts = {
    headline,
    reason,
    "base-accuracy": percent(recent?.base),
    "after-title": isHeldBack(view) ? "If changes were served" : "With streamcoco",
    "after-accuracy": percent(isHeldBack(view) ? recent?.proposed : recent?.streamcoco),
    "gain-title": unserved ? "Gain if all were served" : "Gain, points",
    gain: recent ? points(recent.gain) : NONE,
    interval: recent ? `95%: ${points(recent.gain_low)} to ${points(recent.gain_high)}` : "",
  };
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;
  document.title = `${headline} · ${view.stream}`;
}

function health(view, server) {
  if (!server.store_healthy) return ["Not saving", "the last write failed", "bad"];
  if (server.shards_down) return ["Degraded", `${plural(server.shards_down, "shard")} down`, "bad"];
  if (!server.ready) return ["Not ready", "calls are refused", "bad"];
  if (view.queued_calls) return ["Up", `${plural(view.queued_calls, "call")} queued`, "good"];
  return ["Up", server.durable ? "state is saved" : "in memory only", "good"];
}

function guard(view) {
  const past = `${plural(view.guard_trips, "trip")}, ${plural(view.drifts, "drift")}`;
  if (view.shadow) return ["Shadow mode", past, "warn"];
  return view.guard_active ? ["Holding back", past, "warn"] : ["Standing by", past, "good"];
}

function showTiles(view, server) {
  const ofItems = (value) => `${percent(value / (view.items || 1))} of items`;
  const [changes, fixed, broken] = view.shadow
    ? [view.proposed_changes, view.proposed_fixed, view.proposed_broken]
    : [view.changed, view.fixed, view.broken];
  const unknown = view.unknown_feedback ? `, ${count(view.unknown_feedback)} unknown` : "";
  const tiles = [
    ["Items", count(view.items), `window ${percent(view.window_items / view.window_capacity, 0)} full`],
    [view.shadow ? "Would change" : "Changed", count(changes), ofItems(changes)],
    ["Feedback", count(view.feedback), ofItems(view.feedback) + unknown],
    ["Fixed / broken", `${count(fixed)} / ${count(broken)}`, "in all feedback"],
    ["Guard", ...guard(view)],
    ["Refused calls", count(refusalCount(server)), refusalReasons(server)[0] ?? plural(view.fallbacks, "fallback")],
    ["Service", ...health(view, server)],
  ];
  byId("tiles").replaceChildren(
    ...tiles.map(([title, value, note, tone = ""]) =>
      element("div", "card", element("dt", "", title), element("dd", `value ${tone}`, value), element("dd", "note", note)),
    ),
  );
}

const refusalCount = (server) => Object.values(server.refusals).reduce((sum, each) => sum + each, 0);
const refusalReasons = (server) =>
  Object.entries(server.refusals)
    .sort((a, b) => b[1] - a[1])
    .map(([reason, times]) => `${count(times)} ${reason}`);

function showClasses(view) {
  const { classes } = view;
  const longest = Math.max(...classes.flatMap((each) => [each.share, each.target ?? 0])) || 1;
  const row = (each) => {
    const bar = element("div", "bar");
    bar.style.width = percent(each.share / longest);
    const track = element("div", "track", bar);
    if (each.target != null) {
      const mark = Object.assign(element("div", "target"), { title: `Target ${percent(each.target)}` });
      mark.style.left = percent(each.target / longest);
      track.append(mark);
    }
    const recall = (correct) => percent(correct / each.samples, 0);
    const tone = ["bad", "", "good"][1 + Math.sign(each.correct - each.base_correct)];
    const recalls = each.samples
      ? [element("span", "was", `${recall(each.base_correct)} → `), element("span", tone, recall(each.correct))]
      : [NONE];
    return element(
      "tr", "",
      element("td", "", clipped(each.name)),
      element("td", "share", track),
      element("td", "number", percent(each.share)),
      element("td", "number", ...recalls),
    );
  };
  byId("classes").replaceChildren(...classes.map(row));
  const some = view.class_count > classes.length ? `the largest ${classes.length} of ${count(view.class_count)}; ` : "";
  const targets = classes[0].target == null ? "" : ", with their targets";
  byId("classes-note").textContent = `${some}shares of recent labels${targets}`;
}

function showChanges(view) {
  const chip = ([source, nats]) =>
    element("span", `chip ${nats > 0 ? "for" : "against"}`, `${source} ${signed(nats)}`);
  const row = (change) => {
    const strongest = Object.entries(change.contributions)
      .filter(([, nats]) => Math.abs(nats) >= 0.05)
      .sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]))
      .slice(0, 3)
      .sort((a, b) => b[1] - a[1]);
    const unserved = change.served ? [] : [element("small", "", " not served")];
    return element(
      "tr", "",
      element("td", "was optional", clock(change.time)),
      element("td", "", clipped(change.id, "id")),
      element("td", "", clipped(change.base_label, "was"), " → ", clipped(change.label, "now"), ...unserved),
      element("td", "optional", change.neighbors ? `${change.agreeing} of ${change.neighbors} agree` : NONE),
      element("td", "", ...strongest.map(chip)),
    );
  };
  byId("changes").replaceChildren(...view.changes.map(row));
  byId("no-changes").hidden = view.changes.length > 0;
}

function showTrust(view) {
  const entry = ([source, weight]) =>
    element("div", weight ? "" : "ignored", element("dt", "", source), element("dd", "", weight.toFixed(2)));
  byId("trust").replaceChildren(...Object.entries(view.trust).map(entry));
}

function showEmpty(server, root, hasToken) {
  const reasons = [server.known_streams ? "No stream is in use. An idle one returns here with its next call." : "No stream has been created yet."];
  if (refusalCount(server)) reasons.push(`Refused so far: ${refusalReasons(server).join(", ")}.`);
  byId("empty-reason").textContent = reasons.join(" ");
  byId("example").textContent = [
    `curl ${root}/relabel`,
    ...(hasToken ? ['-H "Authorization: Bearer $STREAMCOCO_TOKEN"'] : []),
    "-H 'Content-Type: application/json'",
    `-d '{"classes": ["cat", "dog"], "scores": [[0.7, 0.3]]}'`,
  ].join(" \\\n  ");
}
