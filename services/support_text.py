"""Routes support messages with all-MiniLM-L6-v2, relabelled by the plugin. Needs the `text` extra.

    bentoml serve services.support_text:Support --host 127.0.0.1

The encoder comes from the Hugging Face Hub, or from the folder in MINILM_DIR, which must hold
tokenizer.json and onnx/model.onnx. The example messages are model-written and model-labelled.
"""

import os
from pathlib import Path

import bentoml
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from sklearn.linear_model import LogisticRegression
from tokenizers import Padding, Tokenizer, Truncation

from streamcoco import Config
from streamcoco.plugin import Plugin

MAX_TOKENS = 256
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


def model_file(name: str) -> str:
    folder = os.environ.get("MINILM_DIR")
    return str(Path(folder, name)) if folder else hf_hub_download("Xenova/all-MiniLM-L6-v2", name)


class Encoder:
    def __init__(self) -> None:
        tokenizer = Tokenizer.from_file(model_file("tokenizer.json"))
        tokenizer.truncation, tokenizer.padding = Truncation(MAX_TOKENS), Padding()
        self._tokenizer = tokenizer.compile()
        self._session = onnxruntime.InferenceSession(model_file("onnx/model.onnx"))

    def __call__(self, texts: list[str]) -> np.ndarray:
        """(n, 384) unit vectors: the mean over each text's tokens."""
        encodings = self._tokenizer.encode_batch(texts)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        tokens = np.array([encoding.ids for encoding in encodings], np.int64)
        inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens}
        sums = (self._session.run(None, inputs)[0] * mask[:, :, None]).sum(axis=1)
        return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float32)


@plugin.attach
@bentoml.service
class Support:
    def __init__(self) -> None:
        self.encode = Encoder()
        texts = [text for texts in EXAMPLES.values() for text in texts]
        topics = [topic for topic, texts in EXAMPLES.items() for _ in texts]
        self.model = LogisticRegression(C=10).fit(self.encode(texts), topics)

    @bentoml.api
    def route(self, texts: list[str]) -> dict:
        """Send true topics to /streamcoco/feedback, and watch /streamcoco/dashboard."""
        embeddings = self.encode(texts)
        answers = plugin.relabel(scores=self.model.predict_proba(embeddings), features=embeddings)
        return {"ids": answers.ids, "labels": answers.labels, "model_labels": answers.base_labels}
