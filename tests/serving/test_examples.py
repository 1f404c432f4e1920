"""The example services, as real servers."""

import numpy as np
from sklearn.datasets import load_digits

from tests.support.server import ROOT, BentoServer, eventually

# Model-written and model-labelled.
MESSAGES = {
    "Why is there a second payment on my bank statement?": "billing",
    "The courier says delivered but there is no package.": "shipping",
    "I cannot sign in, it rejects my password.": "account",
    "Clicking save makes the program crash with an error.": "bug",
}


def test_the_svms_gain_accuracy_and_keep_their_state_through_a_kill(tmp_path):
    images, digits = load_digits(return_X_y=True)
    rows = np.random.default_rng(0).permutation(np.arange(100, len(digits)))
    env = {"DIGITS_STATE": str(tmp_path), "DIGITS_BUDGET_SECONDS": "50"}
    with BentoServer("services.digits_svm:Digits", "--working-dir", ROOT, env=env) as server:
        answers = [
            server.post("/classify", {"images": images[part].tolist()}).json()
            for part in np.array_split(rows, 17)
        ]
        ids, served, alone = (
            [value for answer in answers for value in answer[key]]
            for key in ("ids", "labels", "model_labels")
        )
        assert np.mean(served == digits[rows]) > np.mean(alone == digits[rows]) + 0.02

        server.kill()
        server.start()
        body = {"ids": ids, "labels": digits[rows].tolist()}
        assert server.post("/streamcoco/feedback", body).json()["matched"] == len(rows)
        correct = np.sum(served == digits[rows])
        eventually(
            lambda: server.metric("streamcoco_correct_total", source="streamcoco") == correct
        )
        assert server.post("/streamcoco/reset", {"stream": "default"}).status_code == 404


def test_the_text_classifier_routes_messages():
    with BentoServer("services.support_text:Support", "--working-dir", ROOT) as server:
        answer = server.post("/route", {"texts": list(MESSAGES)}).json()
        assert answer["labels"] == list(MESSAGES.values())
        body = {"ids": answer["ids"], "labels": answer["labels"]}
        assert server.post("/streamcoco/feedback", body).json()["matched"] == len(MESSAGES)
        eventually(lambda: server.metric("streamcoco_accuracy", source="streamcoco") == 1)
        assert server.get("/streamcoco/dashboard").status_code == 200
