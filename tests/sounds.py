"""Made-up spoken words, and tiny speech networks with random weights."""

from pathlib import Path

import numpy as np
import soundfile
import torch

WORDS = {"up": (300, 900), "down": (900, 300), "flat": (550, 550), "high": (1300, 1500)}
KNOWN = ("up", "down", "flat")


def word(name, seed, rate=16_000):
    """A glide with two overtones between pauses. The seed decides all but the `rate`."""
    rng = np.random.default_rng([seed, *name.encode()])
    lead, length, pitch = rng.uniform(0.05, 0.15), rng.uniform(0.25, 0.35), rng.normal(1, 0.04)
    time = (np.arange(rate // 2) / rate - lead).clip(0, length)
    first, last = pitch * np.array(WORDS[name])
    phase = 2 * np.pi * (first * time + (last - first) * time**2 / (2 * length))
    tone = sum(rng.uniform(0.5, 1) / n * np.sin(n * phase) for n in (1, 2))
    return np.float32(rng.uniform(0.1, 0.5) * tone * np.sin(np.pi * time / length))


def words(seed, count=4, names=KNOWN):
    pairs = [(name, 100 * seed + i) for name in names for i in range(count)]
    return [word(*pair) for pair in pairs], [name for name, _ in pairs]


def save(path, wave, rate=16_000, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, wave, rate, **options)
    return str(path)


def folders(root, seed=0, count=4, names=KNOWN, rate=16_000):
    """Write WORD/sN.wav, where N is the speaker, and list the files."""
    return [
        save(f"{root}/{name}/s{100 * seed + i}.wav", word(name, 100 * seed + i, rate), rate)
        for name in names
        for i in range(count)
    ]


def tiny_whisper(folder, seed=0):
    import transformers

    sizes = {"d_model": 16, "encoder_layers": 4, "decoder_layers": 1, "max_target_positions": 4}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0)
    config = transformers.WhisperConfig(vocab_size=4, init_std=0.2, **sizes, **tokens)
    return _saved(transformers.WhisperModel, config, folder, seed)


def tiny_wav2vec2(folder):
    import transformers

    config = transformers.Wav2Vec2Config(
        hidden_size=16,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=[8] * 7,
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
    )
    return _saved(transformers.Wav2Vec2ForCTC, config, folder, 0)


def _saved(kind, config, folder, seed):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        kind(config).save_pretrained(folder)
    return str(folder)
