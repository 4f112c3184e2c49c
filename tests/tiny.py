"""Tiny checkpoints with random weights, in real architectures."""

import io
import json
import string

import sentencepiece
import tokenizers
import torch
import transformers

import delayed_fusion.hub  # noqa: F401 - It sets up the hub's client.

SENTENCES = [
    "he was not an ill disposed young man",
    "he might even have been made amiable himself",
    "unless to be rather cold hearted and rather selfish is to be ill disposed",
    "of the people by the people and for the people of the world",
] * 8
_SHAPE = {
    "vocab_size": 320,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
LLMS = {
    "llama": lambda: transformers.LlamaConfig(**_SHAPE),
    "mistral": lambda: transformers.MistralConfig(**_SHAPE, sliding_window=4),
    "qwen2": lambda: transformers.Qwen2Config(
        **_SHAPE, use_sliding_window=True, sliding_window=3, max_window_layers=1
    ),
    "gemma2": lambda: transformers.Gemma2Config(
        **_SHAPE,
        head_dim=8,
        sliding_window=4,
        attn_logit_softcapping=2.0,
        final_logit_softcapping=3.0,
    ),
    "gpt2": lambda: transformers.GPT2Config(
        vocab_size=320,
        n_embd=32,
        n_layer=2,
        n_head=4,
        initializer_range=0.2,
        bos_token_id=1,
        eos_token_id=2,
    ),
}


def llm(name, config=None):
    torch.manual_seed(0)
    config = config or LLMS[name]()
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    return model.eval().requires_grad_(False)


def save_tokenizer(kind, folder):
    """`kind` is "bytes", "pieces", or "phrases" for pieces that run across spaces."""
    if kind == "bytes":
        trained = tokenizers.ByteLevelBPETokenizer()
        special = ["<unk>", "<s>", "</s>"]
        trained.train_from_iterator(SENTENCES, 320, special_tokens=special, show_progress=False)
        trained.save(str(folder / "tokenizer.json"))
        wrapped = transformers.PreTrainedTokenizerFast(
            tokenizer_file=str(folder / "tokenizer.json")
        )
        wrapped.save_pretrained(folder)
        return
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES),
        model_writer=model,
        model_type="bpe",
        vocab_size=120,
        split_by_whitespace=kind != "phrases",
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())


def save_llm(name, tokenizer, folder):
    llm(name).save_pretrained(folder)
    save_tokenizer(tokenizer, folder)
    return folder


def save_parakeet(folder):
    torch.manual_seed(0)
    encoder = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "subsampling_conv_channels": 8,
        "initializer_range": 0.1,
    }
    labels = [*(f"▁{letter}" for letter in "abcdefgh"), *string.ascii_lowercase, "<pad>"]
    config = transformers.ParakeetCTCConfig(
        vocab_size=len(labels),
        pad_token_id=len(labels) - 1,
        encoder_config=encoder,
        initializer_range=0.3,
    )
    transformers.ParakeetForCTC(config).save_pretrained(folder)
    transformers.ParakeetFeatureExtractor().save_pretrained(folder)
    _save_labels(labels, folder)
    return folder


def _save_labels(labels, folder):
    words = tokenizers.models.WordLevel({label: i for i, label in enumerate(labels)}, "<pad>")
    tokenizers.Tokenizer(words).save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def save_wav2vec2(folder, kind="wav2vec2", **settings):
    """Or a relative of that `kind`."""
    torch.manual_seed(0)
    labels = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_uppercase]
    (folder / "vocab.json").write_text(json.dumps({label: i for i, label in enumerate(labels)}))
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(labels),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        conv_dim=(8, 8),
        conv_kernel=(40, 32),
        conv_stride=(40, 32),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        initializer_range=0.3,
        **settings,
    )
    transformers.AutoModelForCTC.from_config(config).save_pretrained(folder)
    extractor = "SeamlessM4T" if kind == "wav2vec2-bert" else "Wav2Vec2"
    getattr(transformers, f"{extractor}FeatureExtractor")().save_pretrained(folder)
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    return folder


def save_whisper(folder, like):
    """With the tokenizer and the prompts of the real model `like`."""
    torch.manual_seed(0)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    shape = {f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in sizes.items()}
    config = transformers.AutoConfig.from_pretrained(
        like, d_model=64, max_target_positions=40, **shape
    )
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig.from_pretrained(like)
    model.save_pretrained(folder)
    transformers.AutoProcessor.from_pretrained(like).save_pretrained(folder)
    return folder


def save_granite(folder):
    torch.manual_seed(0)
    labels = ["<unk>", *(f"▁{letter}" for letter in "abcdEFGH"), *string.ascii_lowercase, *",."]
    # So many that only the best leave the network.
    labels += [f"▁{a}{b}" for a in "abcdefghij" for b in string.ascii_lowercase]
    encoder = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 4,
        "num_attention_heads": 2,
        "head_dim": 16,
        "context_size": 16,
        "initializer_range": 0.1,
        "vocab_size": len(labels),
    }
    config = transformers.GraniteSpeech5CTCConfig(
        vocab_size=len(labels), pad_token_id=0, encoder_config=encoder, initializer_range=0.3
    )
    transformers.GraniteSpeech5ForCTC(config).save_pretrained(folder)
    extractor = {
        "feature_extractor_type": "GraniteSpeech5FeatureExtractor",
        "n_fft": 512,
        "win_length": 400,
        "hop_length": 160,
        "num_mel_bins": 80,
        "delta_win_length": 3,
        "logmel_floor_db": 8.0,
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(extractor))
    _save_labels(labels, folder)
    return folder
