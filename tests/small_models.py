"""Small models for the tests."""

import json
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

WORDS = "the a film is not good bad very dull fun sat cat what ? , ! ##s ##ly ##ness".split()  # noqa: SIM905


def mlp(n=12, classes=3, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return nn.Sequential(
            nn.Flatten(), nn.Linear(n, 16), nn.Tanh(), nn.Linear(16, classes)
        ).double()


class Spy:
    """A smooth three-class function that keeps every input it gets."""

    def __init__(self):
        self.seen = []

    def __call__(self, *args, **kwargs):
        self.seen.append(kwargs or (args[0] if len(args) == 1 else args))
        values = [v[1] if isinstance(v, tuple) else v for v in (*args, *kwargs.values())]
        total = sum(torch.as_tensor(v).double().flatten(1).nan_to_num().sum(1) for v in values)
        return {"logit": torch.stack([total.sin(), total.cos(), total * 0], dim=1)}


class Keyed(nn.Module):
    """A PyHealth-like wrapper of a module that reads `x`."""

    def __init__(self, inner, task=None):
        super().__init__()
        self.inner = inner
        if task:
            self.dataset = SimpleNamespace(output_schema={"y": task})

    def forward(self, x, **_):
        return {"logit": self.inner(x)}


def reference_case(shared, name, dtype):
    """A removal case, with its model, inputs and attributions."""
    case = json.loads((shared / "reference" / "eraser" / f"{name}.json").read_text())
    spec = case["model"]

    def model(**inputs):
        pieces = []
        for key in spec["input_order"]:
            time, values = inputs[key] if isinstance(inputs[key], tuple) else (None, inputs[key])
            if key in spec.get("embeddings", {}):
                values = torch.tensor(spec["embeddings"][key], dtype=dtype)[values.flatten(1)].sum(
                    1
                )
            pieces += [values.flatten(1)] + ([] if time is None else [time.flatten(1)])
        h = torch.cat(pieces, dim=1)
        for layer in spec["layers"]:
            weight, bias = (torch.tensor(layer[k], dtype=dtype) for k in ("weight", "bias"))
            h = {"relu": torch.relu, "tanh": torch.tanh, "none": torch.clone}[layer["activation"]](
                h @ weight.T + bias
            )
        if spec["output_key"] == "logit":
            return {"logit": h}
        return {"y_prob": h.softmax(1) if spec["task"] == "multiclass" else h.sigmoid()}

    model.dataset = SimpleNamespace(output_schema={"y": spec["task"]})
    inputs = {}
    for key, item in case["inputs"].items():
        values = torch.tensor(item["values"], dtype=torch.long if "int" in item["dtype"] else dtype)
        time = None if item.get("time") is None else torch.tensor(item["time"], dtype=dtype)
        inputs[key] = (time, values) if item["as_tuple"] else values
    attributions = {k: torch.tensor(v, dtype=dtype) for k, v in case["attributions"].items()}
    return case, model, inputs, attributions


def tiny_bert(positions=64, labels=2):
    """A randomly initialised BERT classifier and a word-piece tokenizer."""
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
    from transformers import BertConfig, BertForSequenceClassification, PreTrainedTokenizerFast

    special = {
        f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")
    }
    vocabulary = {token: i for i, token in enumerate([*special.values(), *WORDS])}
    pieces = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    pieces.normalizer = normalizers.BertNormalizer()
    pieces.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    pieces.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    names = ["input_ids", "token_type_ids", "attention_mask"]
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces, model_input_names=names, **special)
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=positions,
        initializer_range=0.4,
        num_labels=labels,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return BertForSequenceClassification(config).double().eval(), tokenizer


def plain_loop(output, x, attributions, count, fill=0, columns=None):
    """Each row's fall in `output` (rows by classes) without its `count` top values."""
    falls, x = [], np.asarray(x)
    for i, (row, scores) in enumerate(zip(x, np.asarray(attributions), strict=True)):
        cut, top = row.copy(), np.argsort(-scores.ravel(), kind="stable")[:count]
        cut.flat[top] = np.broadcast_to(fill, row.shape).ravel()[top]
        before, after = output(row[None])[0], output(cut[None])[0]
        column = before.argmax() if columns is None else columns[i]
        falls.append(before[column] - after[column])
    return np.array(falls)
