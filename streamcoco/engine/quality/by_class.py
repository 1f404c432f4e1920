"""The counts for each class from which its recall and precision follow."""

from collections.abc import Sequence

import numpy as np

from streamcoco.core.arrays import Floats
from streamcoco.core.labeling import Labeling, Labels


def count_by_class(
    labeling: Labeling, truths: Labels, answers: Sequence[Labels], weights: Floats
) -> Floats:
    """(3k + 1, C) weighted counts, for k sets of answers to the same items.

    The rows are the items that have the class; for each set, those of them that it gave the class;
    for each set, all that it gave the class; for each later set, those that the first had right
    and it has not; and all that were checked for it. A mark that is not known counts nowhere.
    """
    if labeling.multilabel:
        has, is_known = truths > 0, truths >= 0
        hits, flags = ([answer & mask for answer in answers] for mask in (has, is_known))
        rows = (has, *hits, *flags, *(hits[0] & ~each for each in hits[1:]), is_known)
        return np.array([weights @ marks for marks in rows])

    given = np.array(answers)
    right = np.where(given == truths, truths, -1)
    lost = np.where(given[1:] == truths, -1, right[0])
    labels = np.vstack([truths, right, given, lost])
    counts = np.zeros((len(labels) + 1, labeling.classes + 1))  # -1 falls in the last column.
    np.add.at(counts, (np.arange(len(labels))[:, None], labels), weights)
    counts[-1] = weights.sum()
    return counts[:, :-1]
