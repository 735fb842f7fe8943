"""Sentence encoders for the near-duplicate rules: MiniLM through ONNX Runtime, or any sentence-transformers model."""

import atexit
import json
import logging
import os
import threading
from array import array
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from importlib.util import find_spec
from pathlib import Path

from tripcoil.detectors.loops.settings import LoopSettings

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_ONNX_FILES = ("onnx/model_quantized.onnx", "tokenizer.json")
_MAX_TOKENS = 96
_SECONDS_TO_LOAD = 10
_TEXTS_CACHED = 4096

Embed = Callable[[str], Sequence[float] | None]
_log = logging.getLogger(__name__)


class LazyEncoder:
    """Answers None until its model is loaded, and for good if the model cannot be: detection goes on without it."""

    def __init__(self, name: str, load: Callable[[], Embed], background: bool) -> None:
        self.name = name
        self.problem: str | None = None  # why the model is not in use
        self._load = load
        self._embed: Embed | None = None
        self._on_first_use = not background
        if background:
            loading = threading.Thread(target=self._start, name="tripcoil-encoder", daemon=True)
            loading.start()
            # Python aborts if it exits while the thread is inside ONNX Runtime. A stalled download is safe to leave.
            atexit.register(loading.join, _SECONDS_TO_LOAD)

    @property
    def ready(self) -> bool:
        return self._embed is not None

    def encode(self, text: str) -> Sequence[float] | None:
        if self._on_first_use:
            self._on_first_use = False
            self._start()
        try:
            return self._embed(text) if self._embed else None
        except Exception as problem:
            self._give_up(problem)
            return None

    def _start(self) -> None:
        try:
            self._embed = lru_cache(_TEXTS_CACHED)(self._load())
        except Exception as problem:
            self._give_up(problem)

    def _give_up(self, problem: Exception) -> None:
        self._embed = None
        self.problem = " ".join(f"{type(problem).__name__}: {problem}".split())[:300]
        _log.warning(
            "Embeddings are off, so wordings are compared by shared words only. %s: %s", self.name, self.problem
        )


def load_encoder(settings: LoopSettings, background: bool) -> LazyEncoder | None:
    """In the background the model loads at once. Otherwise the first text waits for it, so that replays agree."""
    name = settings.embeddings
    if name is None or name.lower() in ("none", "off", "false") or not settings.enabled:
        return None
    if name == "default":
        return LazyEncoder(DEFAULT_MODEL, partial(_onnx, _from_hub), background) if _has_extra() else None
    folder = Path(name)
    if all((folder / file).is_file() for file in _ONNX_FILES):
        return LazyEncoder(name, partial(_onnx, lambda file: str(folder / file)), background) if _has_extra() else None
    return LazyEncoder(name, partial(_sentence_transformer, name), background)


@cache
def _has_extra() -> bool:
    """Says so once if it is missing."""
    if all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
        return True
    _log.warning(
        "Embeddings are off, so wordings are compared by shared words only. "
        "Install tripcoil[embeddings] to have them, or set `loops: {embeddings: null}` in the policy."
    )
    return False


def _from_hub(file: str) -> str:
    """The cache is read directly, since the hub's client is slow to import."""
    from huggingface_hub.constants import HF_HUB_CACHE

    if cached := sorted(Path(HF_HUB_CACHE).glob(f"models--{DEFAULT_MODEL.replace('/', '--')}/snapshots/*/{file}")):
        return str(cached[0])

    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(DEFAULT_MODEL, file))


def _onnx(path_of: Callable[[str], str]) -> Embed:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import numpy as np
    import onnxruntime
    from tokenizers import Tokenizer

    weights, vocabulary = map(path_of, _ONNX_FILES)
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from tokenizers 1.0 on
    spelling = {number: token for token, number in json.loads(Path(vocabulary).read_bytes())["model"]["vocab"].items()}
    wanted = [each.name for each in session.get_inputs()]

    def embed(text: str) -> Sequence[float] | None:
        tokens = tokenizer.encode(text)
        numbers = [*tokens.ids][: min(sum(tokens.attention_mask), _MAX_TOKENS)]
        if not _can_read([spelling.get(number, "") for number in numbers]):
            return None
        # One text at a time: a quantised model's vectors depend on the rest of their batch.
        ids = np.array([numbers], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, {name: inputs[name] for name in wanted})[0][0].mean(axis=0)
        return array("f", (mean / np.linalg.norm(mean)).tolist())

    return embed


def _can_read(tokens: list[str]) -> bool:
    """To an English model, any two texts in another language look alike. It spells such text out in fragments."""
    words = [token for token in tokens if token.isalpha()]
    fragments = sum(token.startswith("##") or token == "[UNK]" for token in tokens)
    return fragments < len(words) and 4 * sum(not word.isascii() for word in words) < len(words)


def _sentence_transformer(name: str) -> Embed:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as missing:
        raise ImportError("this model needs `pip install 'tripcoil[sentence-transformers]'`") from missing

    model = SentenceTransformer(name)
    return lambda text: array("f", model.encode(text, normalize_embeddings=True, show_progress_bar=False).tolist())
