"""Text models and repositories: unknown words, long text, revisions, and code in their files."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hub import downloaded
from test_zero_shot import UNSEEN, VECTORS, WORDS, data, linear, sequences, trainer

import lightning_rvsml as rv
from lightning_rvsml.callbacks import ZeroShotEvaluation
from lightning_rvsml.core.errors import InputError, MissingExtraError
from lightning_rvsml.data import NTU120, MSRAction3D, MSRDailyActivity3D, NorthwesternUCLA
from lightning_rvsml.data.datasets import msr, ntu
from lightning_rvsml.data.datasets.nw_ucla import _ACTIONS
from lightning_rvsml.data.descriptions import describe_classes
from lightning_rvsml.zero_shot import text_model, word_vectors

pytestmark = pytest.mark.slow  # importing sentence-transformers takes seconds

OLD, NEW = "a" * 40, "b" * 40
XS = sequences(2, 2)[0]


def write_text_model(folder, seed=0):
    """Write a tiny real model, which reads 8 tokens."""
    from transformers import BertConfig, BertModel, BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "手", *WORDS]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 8}
    config = BertConfig(vocab_size=11, num_hidden_layers=1, num_attention_heads=1, **sizes)
    torch.manual_seed(seed)
    BertModel(config).save_pretrained(folder)
    BertTokenizer(vocab={token: i for i, token in enumerate(tokens)}).save_pretrained(folder)
    return str(folder)


def write_word_vectors(folder, seed=0):
    words = np.roll(WORDS, seed)
    rows = (f"{w} {' '.join(map(str, v))}\n" for w, v in zip(words, VECTORS.values(), strict=True))
    (folder / "vectors.txt").write_text("".join(rows))


def forget():
    """Leave nothing in memory, as in a new process."""
    caches = text_model.text_vector, text_model.vectors_in_context, text_model._loaded
    for cache in (*caches, word_vectors._download):
        cache.cache_clear()


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Make a commit the newest of the repository my/words, in Hugging Face's cache."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--my--words"

    def publish(commit, write):
        (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
        write(snapshot, seed=int(commit == NEW))
        (repository / "refs").mkdir(exist_ok=True)
        for branch in ("main", f"tag-{commit[0]}"):
            (repository / "refs" / branch).write_text(commit)
        forget()
        return snapshot

    yield publish
    forget()


def fitted(option, source):
    """Fit a model whose vectors come from `source`, and return it with its data."""
    ours = option == "word_vectors"
    model = linear(**{} if ours else {option: source})
    module = data(word_vectors=source if ours else None)
    trainer().fit(model, module)
    model.save("model.ckpt")
    return model, module


@pytest.mark.parametrize("option", ["text_model", "sentence_vectors"])
@pytest.mark.parametrize(
    ("phrase", "message"),
    [("wave 挥手", "does not know '挥手'"), ("手" * 7, "9 tokens, .* reads only 8")],
)
def test_text_that_a_model_cannot_read_is_refused(option, phrase, message):
    source = {option: write_text_model("tiny")}
    with pytest.raises(InputError, match=message):
        trainer().fit(linear(**source), data(descriptions={"wave": phrase}, word_vectors=None))
    model, _ = fitted(option, "tiny")
    with pytest.raises(InputError, match=message):
        model.predict(XS, phrases=["kick", phrase])
    assert len(model.virtual.embed(["kick", "手" * 6])) == 2


@pytest.mark.parametrize("option", ["text_model", "sentence_vectors", "word_vectors"])
def test_a_model_keeps_to_the_revision_of_its_fit(option, publish):
    write = write_word_vectors if option == "word_vectors" else write_text_model
    snapshot = publish(OLD, write)
    model, module = fitted(option, "my/words")
    predicted, runner = (
        model.predict(XS, phrases=UNSEEN),
        trainer(ZeroShotEvaluation(figures=False)),
    )
    scores = runner.test(model, module, verbose=False)
    publish(NEW, write)

    model = rv.load("model.ckpt")
    assert model.predict(XS, phrases=UNSEEN).tolist() == predicted.tolist()
    assert runner.test(model, data(word_vectors=module.word_vectors), verbose=False) == scores
    assert model.bank.word_vectors == f"my/words@{OLD}"

    # Earlier releases stored no revision.
    stored = {"word_vectors": "my/words", "sentence_vectors": word_vectors.GOOGLE_NEWS}.get(option)
    model.bank.word_vectors = stored
    assert model.predict(XS, phrases=UNSEEN).tolist() != predicted.tolist()

    shutil.rmtree(snapshot)
    forget()
    with pytest.raises(InputError, match="my/words"):
        rv.load("model.ckpt").predict(XS, phrases=UNSEEN)


@pytest.mark.parametrize("option", ["text_model", "word_vectors"])
def test_a_revision_can_be_named(option, publish):
    write = write_word_vectors if option == "word_vectors" else write_text_model
    folders = [str(publish(commit, write)) for commit in (OLD, NEW)]
    expected, newest = (fitted(option, f)[0].bank.sequences().frames for f in folders)
    assert not torch.allclose(expected, newest)
    for revision in (OLD, "tag-a"):
        state = fitted(option, f"my/words@{revision}")[0].bank
        assert state.word_vectors == f"my/words@{OLD}"
        torch.testing.assert_close(state.sequences().frames, expected)


def test_a_folder_whose_weights_have_changed_is_refused():
    model, _ = fitted("text_model", write_text_model("tiny"))
    predicted = model.predict(XS, phrases=UNSEEN).tolist()
    write_text_model("tiny", seed=1)
    with pytest.raises(InputError, match="not those of the text model"):
        model.predict(XS, phrases=UNSEEN)
    Path(write_text_model("tiny"), "README.md").write_text("Notes do not count.")
    assert model.predict(XS, phrases=UNSEEN).tolist() == predicted


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize("place", ["module", "architecture", "weights"])
def test_a_text_model_runs_no_code(place):
    folder = Path(write_text_model("tiny"))
    (folder / "own.py").write_text("import os\nos.mkdir('made')\nclass Own: pass\n")
    kind = "own.Own" if place == "module" else "sentence_transformers.models.Transformer"
    settings = {"trust_remote_code": True, "weights_only": False}
    files = {
        "modules.json": [{"idx": 0, "name": "0", "path": "", "type": kind}],
        "sentence_bert_config.json": {"model_args": settings},
    }
    if place == "architecture":
        classes = {"AutoConfig": "own.Own", "AutoModel": "own.Own"}
        files["config.json"] = {"model_type": "own", "auto_map": classes}
    if place == "weights":
        (folder / "model.safetensors").unlink()
        torch.save({"weight": MakesAFolder()}, folder / "pytorch_model.bin")
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    with pytest.raises(Exception) as refusal:
        rv.Semantic(text_model="tiny").embed(["wave"])
    assert not Path("made").exists()
    assert refusal.type is InputError and "cannot be loaded" in str(refusal.value)


def test_a_text_model_cannot_ask_for_a_kernel():
    expected = rv.Semantic(text_model=write_text_model("plain")).embed(["wave"]).frames
    config = Path(write_text_model("tiny"), "config.json")
    wish = {"attn_implementation": "my/kernel", "_attn_implementation_internal": "my/kernel"}
    config.write_text(json.dumps(json.loads(config.read_text()) | wish))
    assert torch.equal(rv.Semantic(text_model="tiny").embed(["wave"]).frames, expected)


def test_a_release_that_trusts_a_models_files_is_not_used(monkeypatch):
    monkeypatch.setattr("sentence_transformers.__version__", "5.1.0")
    with pytest.raises(MissingExtraError, match="sentence-transformers>=6"):
        rv.Semantic(text_model=write_text_model("tiny")).embed(["wave"])


def test_the_source_in_a_checkpoint_runs_no_code():
    model, _ = fitted("word_vectors", VECTORS)
    torch.save(MakesAFolder(), "vectors.bin", _use_new_zipfile_serialization=False)
    model.bank.word_vectors = "vectors.bin"
    model.save("model.ckpt")
    with pytest.raises(InputError, match="not a KeyedVectors"):
        rv.load("model.ckpt").predict(XS, phrases=UNSEEN)
    assert not Path("made").exists()


@pytest.fixture(scope="module")
def real_model():
    return downloaded(text_model.EXAMPLE)


def test_the_real_model_tells_a_description_from_its_mirror(real_model):
    """Each channel is a limb. No training class moves both arms."""
    limbs, rng = ["left arm", "right arm", "left leg", "right leg"], np.random.default_rng(0)

    def examples(labels, count):
        def pose(label):
            return [(f"{limb} up" in label) - (f"{limb} down" in label) for limb in limbs]

        labels = [label for label in labels for _ in range(count)]
        return [np.float32(rng.normal(pose(label), 0.2, (8, 4))) for label in labels], labels

    mirrored = ["left arm up, right arm down", "right arm up, left arm down"]
    seen = [f"{limb} {way}" for limb in limbs for way in ("up", "down")]
    model = rv.DeepRVSML(
        encoder=rv.MLPEncoder(width=32, depth=1),
        virtual=rv.Semantic(text_model=real_model, center=True),
        start="uniform",
        refresh_every=0,
        lr=0.02,
    )
    torch.manual_seed(0)
    trainer(max_epochs=20).fit(
        model, rv.SequenceDataModule(train=examples(seen, 8), val_fraction=0)
    )
    xs, labels = examples(mirrored, 20)
    for phrases in (mirrored, mirrored[::-1]):
        assert np.mean(model.predict(xs, phrases=phrases) == labels) >= 0.95
    with pytest.raises(InputError, match="cannot be told apart"):
        rv.Semantic(text_model=real_model, in_context=False).embed(mirrored)


def test_each_word_gets_the_mean_of_its_own_tokens(real_model):
    from sentence_transformers import SentenceTransformer

    tokens = SentenceTransformer(real_model).encode(
        "a doffing arm", output_value="token_embeddings"
    )
    assert len(tokens) == 7  # "doffing" has three, and there are two special ones
    expected = torch.stack([tokens[1], tokens[2:5].mean(0), tokens[5]])
    [found] = rv.Semantic(text_model=real_model).embed(["Jump, and a DOFFING  arm!"])
    torch.testing.assert_close(
        found[1:], torch.nn.functional.normalize(expected), atol=1e-5, rtol=0
    )


def test_the_real_model_refuses_unknown_words_and_long_text(real_model):
    with pytest.raises(InputError, match="does not know '挥手'"):
        rv.Semantic(text_model=real_model).embed(["挥手", "拍手"])
    with pytest.raises(InputError, match="reads only 256"):
        rv.Semantic(sentence_vectors=real_model).embed(["wave " * 255])
    with pytest.raises(InputError, match="cannot be told apart"):
        rv.Semantic(text_model=real_model).embed(["résumé", "resume"])


@pytest.mark.parametrize("given", [None, "sentences"])
@pytest.mark.parametrize(
    ("module", "classes"),
    [
        (NTU120, ntu.CLASSES_120),
        (MSRAction3D, msr._ACTION3D.classes),
        (MSRDailyActivity3D, msr._DAILY_ACTIVITY.classes),
        (NorthwesternUCLA, list(_ACTIONS.values())),
    ],
)
def test_the_real_model_tells_the_shipped_descriptions_apart(module, classes, given, real_model):
    phrases = describe_classes(classes, given, module._shipped_descriptions, None).phrases
    targets = rv.Semantic(text_model=real_model).embed(phrases)
    means = torch.stack([target.mean(0) for target in targets])
    assert len(means) == len(classes) and torch.pdist(means).min() > 0.01
