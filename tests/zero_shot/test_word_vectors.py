import gzip
import json
import os
import pickle
import threading
import tracemalloc
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import numpy as np
import pytest
import torch
from gensim.models import FastText, KeyedVectors, Word2Vec

from lightning_rvsml import Semantic
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data import MSRAction3D, MSRDailyActivity3D
from lightning_rvsml.data.datasets import msr, ntu
from lightning_rvsml.data.descriptions import describe_classes
from lightning_rvsml.data.readers.class_tables import read_sentence_vectors
from lightning_rvsml.zero_shot import word2vec, word_vectors
from lightning_rvsml.zero_shot.descriptions import with_vectors
from lightning_rvsml.zero_shot.word2vec import read_word_vectors
from lightning_rvsml.zero_shot.word_vectors import open_word_vectors, tokenize

WORDS = ["</s>", "wave", "Hand", "café", "vectors", "7", *(f"w{i}" for i in range(1200)), "kick"]
WANTED = {"wave", "café", "vectors", "7", "kick"}
CLASSES = ["wave", "sit down", "kick"]
PHRASES = {"wave": "wave a hand", "sit down": "sit, slowly", "kick": "kick"}


def keyed(words=WORDS, dimension=6):
    vectors = KeyedVectors(dimension)
    vectors.add_vectors(words, np.random.default_rng(0).normal(size=(len(words), dimension)))
    return vectors


def as_in_the_c_tool(vectors, path):
    rows = [f"{w} ".encode() + vectors[w].tobytes() + b"\n" for w in vectors.index_to_key]
    with (gzip.open if path.endswith(".gz") else open)(path, "wb") as file:
        file.write(f"{len(rows)} {vectors.vector_size}\n".encode() + b"".join(rows))


WRITERS = {
    "v.txt": lambda v, path: v.save_word2vec_format(path),
    "v.vec.gz": lambda v, path: v.save_word2vec_format(path),
    "glove.txt": lambda v, path: v.save_word2vec_format(path, write_header=False),
    "text.bin": lambda v, path: v.save_word2vec_format(path),
    "v.bin": lambda v, path: v.save_word2vec_format(path, binary=True),
    "binary.w2v": as_in_the_c_tool,
    "v.bin.gz": as_in_the_c_tool,
    "inline.kv": lambda v, path: v.save(path),
    "old.kv": lambda v, path: v.save(path, pickle_protocol=2),
    "new.kv": lambda v, path: v.save(path, pickle_protocol=5),
    "apart.model": lambda v, path: v.save(path, separately=["vectors"]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_reads_what_gensim_writes(name, tmp_path, monkeypatch):
    monkeypatch.setattr(word2vec, "_CHUNK", 2000)  # so that records straddle chunks
    vectors = keyed()
    WRITERS[name](vectors, str(tmp_path / name))
    found = read_word_vectors(tmp_path / name, WANTED | {"absent"})
    assert found.keys() == WANTED
    for word in WANTED:
        np.testing.assert_array_equal(found[word], vectors[word])


@pytest.mark.parametrize("sep_limit", [1, 10**6])
def test_reads_a_whole_word2vec_model(sep_limit, tmp_path):
    model = Word2Vec([["wave", "kick", "hand"]] * 3, vector_size=5, min_count=1, workers=1)
    model.save(str(tmp_path / "full.model"), sep_limit=sep_limit)
    np.testing.assert_array_equal(
        open_word_vectors(tmp_path).find(["kick"])["kick"], model.wv["kick"]
    )


@pytest.mark.parametrize("name", ["v.bin", "v.txt", "apart.model"])
@pytest.mark.slow
def test_memory_does_not_hold_the_vocabulary(name, tmp_path, monkeypatch):
    monkeypatch.setattr(word2vec, "_CHUNK", 2000)
    words = [f"a_rather_long_word_{i}" for i in range(20_000)]
    WRITERS[name](keyed(words, 8), str(tmp_path / name))
    tracemalloc.start()
    found = read_word_vectors(tmp_path / name, {words[-1]})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 1
    assert peak < 50 * len(words)  # less than the strings alone take


def test_a_pickle_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "v.model").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(InputError, match="not a KeyedVectors"):
        read_word_vectors(tmp_path / "v.model", WANTED)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("name", ["v.txt", "v.bin", "v.bin.gz", "inline.kv"])
def test_damage_gives_a_clear_error_or_vectors(name, tmp_path):
    path, rng = tmp_path / name, np.random.default_rng(0)
    WRITERS[name](keyed(WORDS[:8]), str(path))
    intact, refused = path.read_bytes(), 0
    for _ in range(200):
        start = rng.integers(len(intact))
        rest = intact[start + rng.integers(9) :] if rng.random() < 0.7 else b""
        path.write_bytes(intact[:start] + rng.bytes(rng.integers(3)) + rest)
        try:
            assert all(v.ndim == 1 for v in read_word_vectors(path, WANTED).values())
        except InputError as error:
            refused += str(path) in str(error)
    assert refused > 40
    path.write_bytes(intact[: len(intact) // 2])
    with pytest.raises(InputError):
        read_word_vectors(path, WANTED)


def test_missing_files_are_named(tmp_path):
    WRITERS["apart.model"](keyed(), str(tmp_path / "v.model"))
    (tmp_path / "v.model.vectors.npy").unlink()
    with pytest.raises(InputError, match=r"v\.model\.vectors\.npy"):
        read_word_vectors(tmp_path / "v.model", WANTED)
    with pytest.raises(FileNotFoundError, match=r"data/vectors\.bin"):
        open_word_vectors("data/vectors.bin")


def test_other_gensim_saves_name_the_true_cause(tmp_path):
    keyed().save(str(tmp_path / "v.model.gz"), separately=["vectors"])
    with pytest.raises(InputError, match=r"packed in a \.npz"):
        read_word_vectors(tmp_path / "v.model.gz", WANTED)
    model = FastText([["wave", "kick"]] * 3, vector_size=4, min_count=1, bucket=10, workers=1)
    model.save(str(tmp_path / "fast.model"))
    with pytest.raises(InputError, match=r"FastText.*save_word2vec_format"):
        read_word_vectors(tmp_path / "fast.model", WANTED)
    model.wv.save_word2vec_format(tmp_path / "fast.txt")
    assert read_word_vectors(tmp_path / "fast.txt", WANTED).keys() == {"wave", "kick"}


def test_a_large_file_is_scanned_once_for_the_same_words(tmp_path, monkeypatch):
    monkeypatch.setattr(word_vectors, "_CACHED_FROM_BYTES", 0)
    WRITERS["v.bin"](keyed(), str(tmp_path / "v.bin"))
    word_vectors.WordVectors(tmp_path / "v.bin").find(["kick"])
    monkeypatch.delattr(word_vectors, "read_word_vectors")
    found = word_vectors.WordVectors(tmp_path / "v.bin").find(["kick"])
    np.testing.assert_array_equal(found["kick"], keyed()["kick"])


def test_the_default_is_google_news_from_the_hubs_cache(tmp_path, monkeypatch, request):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    request.addfinalizer(word_vectors._download.cache_clear)
    with pytest.raises(InputError, match=r"fse/word2vec-google-news-300 .* --data\.word_vectors"):
        open_word_vectors(None)
    repository = tmp_path / "models--fse--word2vec-google-news-300"
    snapshot = repository / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    WRITERS["apart.model"](keyed(), str(snapshot / "word2vec-google-news-300.model"))
    np.testing.assert_array_equal(open_word_vectors(None).find(["kick"])["kick"], keyed()["kick"])


def test_a_repository_is_downloaded_in_one_format(tmp_path, monkeypatch, request):
    WRITERS["apart.model"](keyed(), str(tmp_path / "v.model"))
    WRITERS["v.txt"](keyed(), str(tmp_path / "v.txt"))
    names, fetched = ["v.model", "v.model.vectors.npy", "v.txt"], []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.rpartition("/")[2]
            listing = [{"type": "file", "path": n, "size": 1, "oid": "0"} for n in names]
            body = (tmp_path / name).read_bytes() if name in names else json.dumps(listing).encode()
            self.send_response(200)
            headers = {"X-Repo-Commit": "b" * 40, "ETag": len(body), "Content-Length": len(body)}
            for header, value in headers.items():
                self.send_header(header, str(value))
            self.end_headers()
            if self.command == "GET":
                fetched.append(name)
                self.wfile.write(body)

        do_GET = do_HEAD

    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    request.addfinalizer(server.server_close)
    request.addfinalizer(server.shutdown)
    address, settings = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
    template = settings.HUGGINGFACE_CO_URL_TEMPLATE.replace(settings.ENDPOINT, address)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(settings, "ENDPOINT", address)
    monkeypatch.setattr(settings, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    older = huggingface_hub.file_download  # which has a copy of its own before version 1
    monkeypatch.setattr(older, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    monkeypatch.setattr(settings, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(settings, "HF_HUB_DISABLE_TELEMETRY", True)
    assert huggingface_hub.hf_hub_url("my/words", "v.txt").startswith(address)
    assert huggingface_hub.HfApi().endpoint == address
    monkeypatch.setattr(settings, "HF_HUB_OFFLINE", False)
    if reset := getattr(huggingface_hub.utils, "reset_sessions", None):  # they remember the mode
        reset()
        request.addfinalizer(reset)
    found = open_word_vectors("my/words").find(["kick"])
    np.testing.assert_array_equal(found["kick"], keyed()["kick"])
    assert [name for name in fetched if name in names] == ["v.model.vectors.npy", "v.model"]
    assert open_word_vectors("my/words").name == f"my/words@{'b' * 40}"


def test_dropped_words_are_reported_once_and_case_is_ignored(caplog):
    vectors = open_word_vectors(keyed())
    found = [vectors.find(["WAVE", "a", "hand", "of", "a"]) for _ in range(2)]
    assert list(found[0]) == list(found[1]) == ["WAVE", "hand"]
    assert caplog.messages == ["Dropped words without a vector: a, of."]


@pytest.mark.parametrize(
    ("phrase", "words"),
    [
        ("use a fan (with paper)/feeling warm", "use a fan with paper feeling warm"),
        ("other person\u2019s 'pocket'", "other person pocket"),
        ("Don't  sit_down; side-kick!", "Don't sit down side kick"),
        ("cafe\u0301 हाथ", "café हाथ"),
        ("--", ""),
    ],
)
def test_tokenize(phrase, words):
    assert tokenize(phrase) == words.split()


@pytest.mark.parametrize(
    ("module", "classes"),
    [
        (ntu.NTU, ntu.CLASSES),
        (MSRAction3D, msr._ACTION3D.classes),
        (MSRDailyActivity3D, msr._DAILY_ACTIVITY.classes),
    ],
)
def test_shipped_descriptions_lose_only_stop_words(module, classes, real_data):
    described = describe_classes(
        classes, None, module._shipped_descriptions, real_data / "word2vec"
    )
    targets = Semantic().embed(described.phrases, word_vectors=real_data / "word2vec")
    assert len(targets) == len(classes)  # no two are refused as the same
    kept = {word for pairs in with_vectors(described).words() for word, _ in pairs}
    assert {w for text in described.phrases.values() for w in tokenize(text)} - kept <= {
        *("a", "and", "of", "to")
    }


DESCRIPTIONS = {
    "plain.csv": "wave,wave a hand\nsit down,sit, slowly\nkick,kick\n",
    "titled.csv": 'Moves, v2\n\nClass;Description\nWAVE;wave a hand\n;\nSit Down;"sit, slowly"',
    "swapped.tsv": "\ufeffphrase\tnote\tlabel\r\nwave a hand\tx\twave\r\nsit, slowly\t\tsit down",
    "colons.txt": "# my classes\nwave: wave a hand\nsit down: sit, slowly\n",
    "ordered.txt": "wave a hand\nsit, slowly\n\nkick\n",
    "map.yaml": "wave: wave a hand\nsit down: sit, slowly\n",
    "map.json": '{"wave": "wave a hand", "sit down": "sit, slowly"}',
}


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_descriptions_as_people_write_them(name, tmp_path):
    (tmp_path / name).write_text(DESCRIPTIONS[name], encoding="utf-8", newline="")
    assert describe_classes(CLASSES, tmp_path / name, None, None).phrases == PHRASES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wave,hello\nsit dwn,sit\n", "'sit dwn'.* not 'sit down'"),
        ("wave,hello\nWave,bye\n", "two descriptions of 'wave'"),
        ("hello\nbye\n", "2 phrases for 3 classes"),
        ("wave,\nkick,kick\n", "'wave' has no description"),
        ('wave,"hello\nkick,kick\n', "quote"),
        ("", "one phrase"),
    ],
)
def test_bad_descriptions_are_named(text, message, tmp_path):
    (tmp_path / "d.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        with_vectors(describe_classes(CLASSES, tmp_path / "d.csv", None, None)).texts()


def test_a_class_without_a_word_says_how_to_describe_it():
    with pytest.raises(InputError, match=r"'sit down' is left with no word.*--data\.descriptions"):
        with_vectors(describe_classes(CLASSES, None, None, keyed())).words()


def test_damaged_tables_give_a_clear_error_or_a_result(tmp_path):
    rng, texts = np.random.default_rng(0), [*DESCRIPTIONS.items(), ("v.csv", "a,1,2\nb,3,4\n")]
    outcomes = {name: set() for name, _ in texts}
    for name, text in texts * 60:
        start, junk = rng.integers(len(text)), rng.choice(list('",;:\n\t\0{[ 1é'), 2)
        (tmp_path / name).write_text(text[:start] + "".join(junk) + text[start + 3 :], "utf-8")
        try:
            if name == "v.csv":
                assert read_sentence_vectors(tmp_path / name)
            else:
                assert (
                    len(
                        with_vectors(describe_classes(CLASSES, tmp_path / name, None, None)).texts()
                    )
                    == 3
                )
            outcomes[name].add("read")
        except InputError as error:
            assert name in str(error) or "description" in str(error)
            outcomes[name].add("refused")
    assert outcomes == {name: {"read", "refused"} for name in outcomes}


@pytest.mark.parametrize(
    "text",
    [
        "sit down,3,4\nmove 2,0,2\n",
        "class;x;y\nSit Down;3,0;4,0\nmove 2;0;2\n",
        ",0,1\nsit down,3,4\nmove 2,0,2\n",
        "2 2\nsit down 3 4\nmove 2 0 2\n",
    ],
)
def test_sentence_vectors_from_a_table(text, tmp_path):
    (tmp_path / "v.txt").write_text(text)
    semantic = Semantic(sentence_vectors=tmp_path / "v.txt")
    frames = semantic.embed(["move 2", "sit down"]).frames
    torch.testing.assert_close(frames, torch.tensor([[0, 1], [0.6, 0.8]]))
    with pytest.raises(InputError, match="no vector for 'jump'"):
        semantic.embed({"jump": "jump up"})


def test_the_mean_of_the_words():
    vectors = {"a": [2, 0], "b": [0, 9], "zero": [0, 0]}
    mean = Semantic(sentence_vectors="mean").embed(["a b", "b"], word_vectors=vectors)
    torch.testing.assert_close(mean.frames, torch.tensor([[0.5**0.5] * 2, [0, 1]]))
    with pytest.raises(InputError, match="'zero'"):
        Semantic().embed(["zero"], word_vectors=vectors)
