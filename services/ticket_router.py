"""Routes support tickets with no training data, and learns from the few that you review.

    bentoml serve services.ticket_router:Router --host 127.0.0.1

It needs the `text` extra. The model is zero-shot: it compares a ticket with a model-written
description of each team. Put your own in `scores`, such as a prompted language model.
"""

import bentoml
import numpy as np

from streamcoco import Config
from streamcoco.plugin import Plugin
from streamcoco.text import DEFAULT_MODEL, TextEncoder

TEAMS = {
    "account": "Signing in, passwords and profile settings",
    "billing": "Payments, charges, invoices and refunds",
    "bug": "The software crashes or shows an error",
    "shipping": "Delivery of parcels, couriers and tracking",
}
SHARPNESS = 20  # From cosine similarity to logits.

plugin = Plugin(
    list(TEAMS),
    Config(score_kind="logit", zero_shot=True),
    stream="tickets",
    encoder=DEFAULT_MODEL,
    keep_texts=True,  # So that the review queue shows each ticket.
    budget_seconds=5,
    admin=True,  # For `streamcoco review`, `streamcoco feedback` and the live page.
)


@plugin.attach
@bentoml.service
class Router:
    def __init__(self) -> None:
        self.encoder = TextEncoder()
        self.teams = self.encoder.encode(list(TEAMS.values()))

    def scores(self, texts: list[str]) -> np.ndarray:
        # Not a matrix product, whose last bits depend on the batch: a retry must be the same.
        return SHARPNESS * (self.encoder.encode(texts)[:, None] * self.teams).sum(axis=2)

    @bentoml.api
    def route(self, texts: list[str], ids: list[str] | None = None) -> dict:
        """The team for each ticket."""
        answers = plugin.relabel(scores=self.scores(texts), texts=texts, ids=ids)
        return {"ids": answers.ids, "labels": answers.labels, "model_labels": answers.base_labels}
