"""The definitions of the columns that several analyses have, so that each reads the same in all."""

LAYER = "The layer that the head is in, counted from 0."
HEAD = "The attention head's number within its layer, counted from 0."
PAIRS = (
    "The name of the set of input pairs that was used. A pair is a clean input and a corrupted "
    "copy of it, with some tokens changed."
)
GAP = (
    "The mean logit difference (or other --metric) on the clean inputs, minus that on the "
    "corrupted inputs, with nothing patched."
)
SENDER = "Where the edge starts: the embedding, head or MLP that writes to the residual stream."
RECEIVER = (
    "Where the edge ends: the MLP, the logits, or the head's query, key or value input that reads "
    "the sender's output. For example, 1.0.v is the value input of head 0 in layer 1."
)
COMPONENT = (
    "The group of weights: `all` of them, the embeddings `E`, a head such as 1.0, a whole "
    "sublayer such as attn1 or mlp1, or the unembedding `U`."
)
STREAM = (
    "Where the residual stream is read: after the embedding (`embed`), or after a block (`L0` for "
    "the first)."
)
OVERLAP = (
    "How much the two circuits overlap: the number of edges in both, divided by the number in "
    "either."
)
CEILING = (
    "The `overlap` to expect if the circuit is really the same. It comes from searching one model "
    "twice, on different halves of the input pairs."
)
FLOOR = "The `overlap` to expect by chance, from random circuits of the same sizes."
IRREP = "The group's irreducible representation (irrep). For a cyclic group, this is a frequency."
KEY_IRREP = (
    "Whether the model's solution uses this irrep. That needs the cosine between the logits and "
    "the irrep's character to exceed --threshold, once the model generalises."
)
TERM = "The parity function, named by the input bits that it multiplies, as in x1*x4."
