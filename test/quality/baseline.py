"""The baseline recipe: BM25F and all-MiniLM-L6-v2 on ONNX Runtime, joined by rank fusion.

Reads one judged set as JSON on standard input (see rankers.go) and writes the
rankings, with the processor time that embedding took on one core.
"""
import json
import math
import re
import sys
import time
from collections import Counter, defaultdict
from urllib.parse import urlsplit

import numpy as np
import onnxruntime
import Stemmer
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
WEIGHTS = {"name": 3, "tags": 2, "description": 1.5, "schema": 1, "host": 0.5}
K1, B = 1.2, 0.75
MIN_COSINE, SEMANTIC_DEPTH, FUSION_K, DEPTH = 0.3, 100, 60, 20

stemmer = Stemmer.Stemmer("english")
STOP_WORDS = set("""a about an and any are as at be but by can could do does for from has have how i if in
into is it its me my need of on or our please should so some that the their them then there these they this
to us want was we what when where which who will with would you your""".split())


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def final_states(network, tokens):
    ids = np.array([tokens], dtype=np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return network.run(None, inputs)[0][0]


class Embedder:
    def __init__(self):
        self.network = session(hf_hub_download(MODEL, "onnx/model.onnx"))
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(256)

    def embed(self, texts):
        """Returns unit vectors and the processor seconds spent, one text at a time as a server would."""
        start = time.process_time()
        vectors = np.array([final_states(self.network, self.tokenizer.encode(text).ids).mean(0) for text in texts])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), time.process_time() - start


def terms(text):
    words = re.findall(r"[^\W_]+", re.sub(r"([a-z0-9])([A-Z])", r"\1 \2", text).lower())
    return stemmer.stemWords([word for word in words if word not in STOP_WORDS])


def fields(document):
    url = urlsplit(document["Resource"])
    return {
        "name": terms(" ".join([document["Name"], document["Tool"], url.path])),
        "tags": terms(" ".join(document["Tags"])),
        "description": terms(document["Description"]),
        "schema": terms(document["Schema"]),
        "host": terms(url.hostname or ""),
    }


def index(documents):
    """Returns each term's BM25F score in each document that has it."""
    parsed = [fields(document) for document in documents]
    frequencies = defaultdict(Counter)
    for field, weight in WEIGHTS.items():
        average = np.mean([len(document[field]) for document in parsed]) or 1
        for number, document in enumerate(parsed):
            for term in document[field]:
                frequencies[term][number] += weight / (1 - B + B * len(document[field]) / average)
    postings = {}
    for term, found in frequencies.items():
        rarity = math.log(1 + (len(documents) - len(found) + 0.5) / (len(found) + 0.5))
        postings[term] = {number: rarity * frequency / (frequency + K1) for number, frequency in found.items()}
    return postings


def best_first(scores):
    return sorted(scores, key=lambda number: (-scores[number], number))


def rank(postings, cosines, text, allowed):
    lexical, fused = Counter(), Counter()
    for term in set(terms(text)):
        lexical.update({number: score for number, score in postings.get(term, {}).items() if number in allowed})
    semantic = {number: cosines[number] for number in allowed if cosines[number] >= MIN_COSINE}
    for ranking in best_first(lexical), best_first(semantic)[:SEMANTIC_DEPTH]:
        fused.update({number: 1 / (FUSION_K + place) for place, number in enumerate(ranking, 1)})
    return best_first(fused)[:DEPTH]


def main():
    job, embedder = json.load(sys.stdin), Embedder()
    documents, document_seconds = embedder.embed(job["texts"])
    queries, query_seconds = embedder.embed([query["text"] for query in job["queries"]])
    postings, answers = index(job["documents"]), []
    for query, cosines in zip(job["queries"], queries @ documents.T):
        answers.append({"ranking": rank(postings, cosines, query["text"], set(query["allowed"]))})
    json.dump({"answers": answers, "documentSeconds": document_seconds, "querySeconds": query_seconds}, sys.stdout)


if __name__ == "__main__":
    main()
