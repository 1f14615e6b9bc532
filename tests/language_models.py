"""Tiny language models built from configs, and a plain loop to hold their scores against."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

SOURCES = [
    ["Ann lives in Oslo.", "Bo has a red car.", "It rains.", "The cat sat on the mat, and slept."],
    ["Bo lives in Rome."],
    ["It is May.", "Ann has a blue car.", "Bo is away.", "The café is shut.", "It snows."],
]
QUESTIONS = ["Where does Ann live?", "And Bo?", "What colour is the car that Ann has?"]
ANSWERS = [" Oslo", " Bo lives in Rome, and not in Oslo.", " It is blue."]
CHAT = (
    "<s>{% for m in messages %}[{{ m.role }}] {{ m.content | trim }}</s>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
_SPECIAL = {"gpt2": "$A", "gemma2": "<s> $A", "t5": "$A </s>", "bart": "<s> $A </s>"}
KINDS = list(_SPECIAL)


def tiny_tokenizer(kind):
    """Byte pairs, with the special tokens that this kind of model gets."""
    pairs = Tokenizer(models.BPE())
    pairs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pairs.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=320,
        special_tokens=["<pad>", "<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    pairs.train_from_iterator([*map(" ".join, SOURCES), *QUESTIONS], trainer)
    pairs.post_processor = processors.TemplateProcessing(
        _SPECIAL[kind], special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=pairs, bos_token="<s>", eos_token="</s>", chat_template=CHAT
    )


def tiny_lm(kind="gpt2", positions=128):
    """A language model with random weights that are large enough to matter, and its tokenizer."""
    ids = {"vocab_size": 320, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    size = {"hidden_size": 16, "num_attention_heads": 2, "max_position_embeddings": positions}
    if kind == "gpt2":
        config = hf.GPT2Config(**ids, **size, n_layer=2, initializer_range=0.3)
    elif kind == "gemma2":  # it caps its logits after the output layer
        layers = {"num_hidden_layers": 1, "num_key_value_heads": 1, "intermediate_size": 16}
        own = {"head_dim": 8, "final_logit_softcapping": 2.0, "initializer_range": 0.3}
        config = hf.Gemma2Config(**ids, **size, **layers, **own)
    elif kind == "t5":
        layers = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
        config = hf.T5Config(**ids, **layers, decoder_start_token_id=0)
    else:
        layers = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
        both = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in layers.items()}
        own = {"d_model": 16, "max_position_embeddings": positions, "init_std": 0.3}
        config = hf.BartConfig(**ids, **both, **own)
    auto = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return auto.from_config(config).eval(), tiny_tokenizer(kind)


def token_log_probabilities(model, tokenizer, prompt, answer):
    """One unpadded pass with all its logits. `prompt` is a text, or ids."""
    ids = tokenizer(prompt)["input_ids"] if isinstance(prompt, str) else prompt
    own = tokenizer(answer, add_special_tokens=False)["input_ids"]
    with torch.no_grad():
        if model.config.is_encoder_decoder:
            labels = tokenizer(text_target=answer)["input_ids"][:-1]  # without its end token
            logits = model(torch.tensor([ids]), labels=torch.tensor([labels])).logits[0]
        else:
            logits = model(torch.tensor([ids + own])).logits[0, :-1]
    return logits[-len(own) :].double().log_softmax(dim=1)[range(len(own)), own].numpy()


def plain_log_probability(model, tokenizer, sources, question, answer):
    prompt = f"{' '.join(sources)}\n\n{question}"
    return token_log_probabilities(model, tokenizer, prompt, answer).sum()
