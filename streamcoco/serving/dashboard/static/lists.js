// The classes, the recent changes and the item that was searched for.

/** The model's figure, and beside it the served one, or the proposed one in shadow mode. */
function beforeAndAfter([base, served, proposed], view, tone = "") {
  const after = view.shadow ? proposed : served;
  if (base == null && after == null) return [NONE];
  // A rare class's flag rate would round to nothing.
  const digits = [base, after].some((share) => share > 0 && share < 0.05) ? 1 : 0;
  return [element("span", "was", `${percent(base, digits)} → `), element("span", tone, percent(after, digits))];
}

function showClasses(view, search) {
  const { classes } = view;
  const longest = Math.max(...classes.flatMap((each) => [each.share, each.target ?? 0])) || 1;
  const row = (each) => {
    const bar = element("div", "bar");
    bar.style.width = percent(each.share / longest);
    const track = element("div", "track", bar);
    track.title = `${percent(each.share)} of the engine's recent labels`;
    if (each.target != null) {
      const mark = element("div", "target");
      mark.style.left = percent(each.target / longest);
      track.append(mark);
      track.title += `, and ${percent(each.target)} expected`;
    }
    return element(
      "tr", "",
      element("td", "", each.name),
      element("td", "share optional", track),
      element("td", "number", ...beforeAndAfter(each.recall, view, each.lost_recall ? "bad" : "")),
      element("td", "number", ...beforeAndAfter(each.precision, view)),
      element("td", "number", ...beforeAndAfter(each.flag_rate, view)),
    );
  };
  fill("classes", ...classes.map(row));
  const some = view.class_count > classes.length ? `${classes.length} of ${count(view.class_count)}; ` : "";
  const sources = `model alone → ${view.shadow ? "if changes were served" : "as served"}`;
  fill("classes-note", classes.length ? some + sources : `none has "${search}" in its name`);
  const basis = view.reviewed
    ? "Estimates from reviewed labels are rough until a class has a few hundred."
    : "On all samples.";
  const f1 = ["Micro-F1 ", ...beforeAndAfter(view.micro_f1, view), ", macro-F1 ", ...beforeAndAfter(view.macro_f1, view), `. ${basis}`];
  fill("f1", ...(view.feedback ? f1 : ["These figures need sampled labels."]));
}

function itemRow(item, ...more) {
  const facts = [
    element("span", "id", item.id),
    element("span", "served", element("small", "", "served "), element("span", item.is_changed ? "now" : "", item.label)),
    ...(item.time ? [element("small", "time optional", clock(item.time))] : []),
  ];
  return element("div", "item", element("div", "facts", ...facts), element("p", "sentence", item.sentence), ...more);
}

function showChanges(view, search) {
  const sentence = search
    ? "No recent change concerns such a class."
    : view.proposed_changes
      ? `The engine has proposed ${plural(view.proposed_changes, "change")}, but none is listed any more. Find an item by its id.`
      : "No change so far: the engine agrees with the model.";
  fill("changes", ...(view.changes.length ? view.changes.map((each) => itemRow(each)) : [element("p", "placeholder", sentence)]));
  fill("changes-note", search ? `a sample, from or to a class with "${search}"` : "a sample, with the label that was served");
}

function showFound({ item, problem }) {
  const chip = ([source, nats]) => element("span", `chip ${nats > 0 ? "for" : "against"}`, `${source} ${signed(nats)}`);
  const rows = problem ? [element("p", "item", problem)] : [];
  if (item) {
    const chips = Object.entries(item.contributions)
      .filter(([, nats]) => Math.abs(nats) >= 0.05)
      .sort((a, b) => b[1] - a[1])
      .map(chip);
    const caption = `Evidence for "${item.favoured}" over "${item.rival}", in log-odds: `;
    rows.push(itemRow(item, ...(chips.length ? [element("p", "note", caption, ...chips)] : [])));
  }
  byId("found").replaceChildren(...rows);
}
