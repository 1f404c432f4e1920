import numpy as np
from streamcoco.evidence.source import Source
KINDS = ("examples", "recent")
# weight, spread, k, bandwidth, prior mass, time span, residual share, hold-out age
P = dict(examples=(3.0, 2.0, 10, 0.25, 0.02, 1e9, 1.0, 0), recent=(1.0, 2.0, 20, 4.0, 0.5, 500, 1.0, 1e9), third=(1.0, 2.0, 10, 0.2, 0.1, 1e9, 0.0, 0))
EXAMPLES, RECENT, THIRD = P.values()
LOG = 0
REL = 0.0
class Residuals(Source):
    def __init__(self, scene, examples, model, name):
        super().__init__(scene)
        self._examples, self._model, self.name = examples, model, name
        self.p = globals()[name.upper()]; self.spread = self.p[1]; self._key = None
    def prior(self):
        return self.p[0]
    def support(self, items):
        ex, scene = self._examples, self.scene
        n = len(ex)
        if not n: return None
        _, _, k, bw, mass, span, res, hold = self.p
        space = scene.spaces[-1]
        if "d2" not in items.shared:
            rows = ex.rows.read(np.arange(n))
            pts = space.embed(rows)
            x = items.points[-1]
            d2 = np.maximum((x**2).sum(1)[:, None] + (pts**2).sum(1) - 2 * x @ pts.T, 0)
            g = space.graph
            if "own examples" in items.shared:
                d2[np.arange(len(x)), items.shared["own examples"]] = 1e30
                radius = np.median(np.partition(d2, min(n-1,5), axis=1)[:, min(n-1,5)])
            else:
                r = g.distances[np.arange(g.first, g.end) % g.capacity, -1]; r = r[r < np.inf]
                radius = np.exp(np.log(r + 1e-6).mean()) if len(r) else 0.1
            from streamcoco.evidence.source import Items
            own = scene.labeling.probabilities(self._model.temper(scene.labeling.logits(rows.scores)))
            items.shared["d2"] = d2 / np.float32(radius + 1e-9), own
        d2, own = items.shared["d2"]
        seq = ex.sequences[:n]
        newest = seq.max()
        age = np.where(seq < 0, hold, np.abs(np.minimum(items.sequences, newest)[:, None] - seq)).astype(np.float32)
        cost = d2 / np.float32(bw) + age / np.float32(span)
        k = min(k, n)
        idx = np.argpartition(cost, k - 1, axis=1)[:, :k]
        c = np.take_along_axis(cost, idx, 1)
        c = c - REL * np.minimum(c.min(1, keepdims=True), 10)
        w = np.exp(-c) if not LOG else (1 + c / LOG) ** -float(LOG)
        t = scene.labeling.spread(ex.truths[:n]) - res * own
        return (np.einsum("nk,nkc->nc", w, t[idx]) / (w.sum(1, keepdims=True) + mass)).astype(np.float32)
