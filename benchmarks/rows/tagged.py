"""The two halves together: most films lose their tags, and the tagger gives them new ones from their abstracts."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from benchmarks.fits import fit_default_model
from benchmarks.table import Line, compare_gains
from benchmarks.tasks import Tasks
from lineartag import tagging

TAGGED_SHARE = 0.1


def measure_predicted_tags(tasks: Tasks) -> Iterator[Line]:
    task = tasks.unseen_items
    documents = tasks.ml1m_abstracts
    true = task.test.relevance
    keeps_tags = np.random.default_rng(0).random(len(documents)) < TAGGED_SHARE
    kept = csr_array(true.multiply(keeps_tags[:, None]))
    kept.eliminate_zeros()
    tagger = tagging.fit(documents, kept.tolil().rows.tolist(), tasks.ml1m_tag_names)
    samples = [
        (item, *entry) for item, page in enumerate(tagger.tag(documents)) if not keeps_tags[item] for entry in page
    ]
    items, tags, confidences = zip(*samples, strict=True)
    predicted = kept + csr_array((np.array(confidences, np.float32), (items, tags)), shape=true.shape)

    def ndcg(relevance: csr_array) -> float:
        changed = replace(task, test=task.test._replace(relevance=relevance.sorted_indices()))
        return changed.compute_ndcg(fit_default_model(changed).result.create_scorer(changed))

    our_result = ndcg(predicted)
    for name, relevance in (("true tags", true), ("the tenth's tags alone", kept), ("no tags", csr_array(true * 0))):
        relevance.eliminate_zeros()
        yield compare_gains("nDCG@10 among unseen items, with predicted tags", our_result, ndcg(relevance), name)
