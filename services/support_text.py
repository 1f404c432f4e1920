"""Routes support messages with all-MiniLM-L6-v2, relabelled by the plugin. Needs the `text` extra.

    bentoml serve services.support_text:Support --host 127.0.0.1

The encoder comes from the Hugging Face Hub, or from the folder in MINILM_DIR, which must hold
tokenizer.json and onnx/model.onnx. The example messages are model-written and model-labelled.
"""

import os

import bentoml
from sklearn.linear_model import LogisticRegression

from streamcoco import Config
from streamcoco.plugin import Plugin
from streamcoco.text import TextEncoder

EXAMPLES = {
    "account": [
        "I forgot my password and the reset email never comes.",
        "How do I change the email address on my profile?",
        "My login is locked after too many attempts.",
    ],
    "billing": [
        "My card was charged twice this month.",
        "Please send me an invoice with our tax number on it.",
        "I cancelled last week and want a refund.",
    ],
    "bug": [
        "The app crashes whenever I open the settings.",
        "The export button does nothing and shows an error.",
        "Since the update, every page stays blank.",
    ],
    "shipping": [
        "My parcel has not arrived and the tracking is stuck.",
        "Can you deliver my order to another address?",
        "The box was damaged when the courier dropped it off.",
    ],
}

# scikit-learn orders its score columns by sorted class name.
plugin = Plugin(sorted(EXAMPLES), Config(metric="cosine"), stream="support", admin=True)


@plugin.attach
@bentoml.service
class Support:
    def __init__(self) -> None:
        model = os.environ.get("MINILM_DIR") or "Xenova/all-MiniLM-L6-v2"
        self.encode = TextEncoder(model, pooling="mean", max_tokens=256).encode
        texts = [text for texts in EXAMPLES.values() for text in texts]
        topics = [topic for topic, texts in EXAMPLES.items() for _ in texts]
        self.model = LogisticRegression(C=10).fit(self.encode(texts), topics)

    @bentoml.api
    def route(self, texts: list[str]) -> dict:
        """Send true topics to /streamcoco/feedback, and watch /streamcoco/dashboard."""
        embeddings = self.encode(texts)
        answers = plugin.relabel(scores=self.model.predict_proba(embeddings), features=embeddings)
        return {"ids": answers.ids, "labels": answers.labels, "model_labels": answers.base_labels}
