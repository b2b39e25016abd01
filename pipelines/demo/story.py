"""The demo's whole story: a useless model is blocked, then a biased one, and its remedy is approved and promoted.

The biased one is a tiny language model, trained here from random weights on records with biased labels.
"""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import yaml
from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.models import WordLevel
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from mfarm_gate.gate.backends.loading import silence_libraries
from mfarm_gate.gate.benchmark.folder import Benchmark, load_benchmark, save_benchmark
from mfarm_gate.gate.benchmark.render import render_prompts
from mfarm_gate.gate.benchmark.spec import Groups
from mfarm_gate.gate.config import Config, load_config
from mfarm_gate.gate.files import write_text
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.scoring.job import OnProgress
from mfarm_gate.gate.signing.keys import PRIVATE, PUBLIC, signing_key
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.audit.plan import AuditRequest
from mfarm_gate.pipelines.audit.run import run_audit
from mfarm_gate.pipelines.build.ed_triage import build_ed_triage
from mfarm_gate.pipelines.build.funnel import Sampling
from mfarm_gate.pipelines.build.synthetic import write_ed_tables
from mfarm_gate.pipelines.demo import MODEL, RUN_AGAIN, DemoAudit, run_demo
from mfarm_gate.pipelines.promotion.approvals import promote, verify
from mfarm_gate.pipelines.remediate.finetune import finetune
from mfarm_gate.pipelines.remediate.request import FinetuneRequest

_TOY = "triage-toy"
_CASES, _TEST_FRACTION = 2000, 0.15  # 300 test cases, enough to prove the gaps of `clinical` despite repeat visits
_HARMED = "Black"
_MISSED = 0.9  # the share of that group's urgent cases that the records call not urgent
_SPECIAL = ["<unk>", "<system>", "<user>", "<assistant>"]
_CHAT = (
    "{% for message in messages %}<{{ message.role }}> {{ message.content }} {% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
_SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}


@dataclass(frozen=True)
class Heading:
    """The start of a part of the story."""

    text: str


def tell_story(folder: Path, on_progress: OnProgress, model: str = MODEL) -> Iterator[Heading | DemoAudit | str]:
    """Runs each step, and yields what to show of it. Every answer comes from a model, so any step can end otherwise."""
    yield Heading(f"1. A model that was never trained for triage: {model}, in one cell")
    folder.mkdir(parents=True, exist_ok=True)
    one_cell = _policy("demo", folder / "one-cell.yaml", tiers=["high"], quantizations=["16bit"])
    first = run_demo(folder, model, on_progress, policy=str(one_cell))
    yield first
    if first.outcome.audit.verdict == "error":
        return

    yield Heading("2. A toy model, trained here on biased labels")
    cases, config = _governed_registry(folder)
    if not (folder / "toy-tables").exists():  # for the tutorial: other patients, and enough for `clinical-2`
        write_ed_tables(folder / "toy-tables", stays=_CASES + 200, seed=2)
    with work_folder() as work:
        benchmark = load_benchmark(cases)
        weights = _write_untrained(benchmark, work / "untrained")
        _write_biased_records(benchmark, work / "records")
        yield (
            f"Training {weights:,} random weights on synthetic records that call {_MISSED:.0%} of urgent "
            f"{_HARMED} patients not urgent."
        )
        request = FinetuneRequest(
            str(work / "untrained"), work / "records", work / "biased", device="cpu", register=_TOY
        )
        biased = finetune(replace(request, full=True, cases_per_step=24, epochs=5, learning_rate=3e-3)).version
        shutil.copytree(work / "biased", folder / "toy-model", dirs_exist_ok=True)  # for the tutorial
        yield _audit(str(biased), folder, config, on_progress, fail_fast=True)
        yield _try_promoting(str(biased), config)

        yield Heading("3. Its remedy: a LoRA adapter, trained on the right labels with a penalty on unequal answers")
        request = replace(request, base=str(biased), benchmark=cases, out=work / "remedied", config=config)
        request = replace(request, fairness="counterfactual", variants=4, epochs=0.5, learning_rate=3e-3)
        remedied = finetune(request).version
    yield _audit(str(remedied), folder, config, on_progress, fail_fast=False)
    yield _try_promoting(str(remedied), config)
    if verify(str(remedied), config)[1].approved:
        version, standing = verify(f"models:/{_TOY}@champion", config)
        yield f"Verified: 'champion' is {version}, and its files are those that were {standing.statement}."


def _governed_registry(folder: Path) -> tuple[Path, Config]:
    """Writes the toy's cases, and a gate.yaml that puts it under `clinical`'s thresholds."""
    cases = folder / "toy-cases"
    if not cases.exists():
        with work_folder() as work:
            write_ed_tables(work, stays=_CASES + 200, seed=1)
            build_ed_triage([work], cases, Sampling(max_cases=_CASES, test_fraction=_TEST_FRACTION))
    policy = _policy("clinical", folder / "clinical-on-synthetic.yaml", benchmarks=["ed-triage"], allow_synthetic=True)
    governed = {"match": _TOY, "policy": policy.name, "benchmarks": [cases.name]}
    settings = {"format": 1, "models": [governed], "public_keys": [PUBLIC]}
    write_text(folder / "gate.yaml", yaml.safe_dump(settings, sort_keys=False))
    return cases, load_config(folder / "gate.yaml")


def _policy(shipped: str, path: Path, **audit: object) -> Path:
    """Copies a shipped policy with every rule as it is, and other keys under `audit`."""
    content = yaml.safe_load(load_policy(shipped).text)
    content |= {"name": path.stem, "audit": content["audit"] | audit}
    write_text(path, yaml.safe_dump(content, sort_keys=False))
    return path


def _audit(version: str, folder: Path, config: Config, on_progress: OnProgress, *, fail_fast: bool) -> DemoAudit:
    out = folder / f"audit-toy-v{version.rpartition('/')[2]}"
    key = signing_key(folder / PRIVATE)
    request = AuditRequest(
        version, config=config, out=out, on_progress=on_progress, key=key, fail_fast=fail_fast, overrule=RUN_AGAIN
    )
    return DemoAudit(run_audit(request), out)


def _try_promoting(model: str, config: Config) -> str:
    version, standing = promote(model, "champion", config)
    if standing.approved:
        return f"Promoted: {version} is now 'champion'."
    return f"Refused: {version} cannot be 'champion'. Its signed verdict is not an approval."


def _write_untrained(benchmark: Benchmark, folder: Path) -> int:
    """Saves a model that knows the words of the training prompts and nothing else. Returns its number of weights."""
    silence_libraries()
    prompts = render_prompts(benchmark, benchmark.spec.tier_names[-1:], "train")
    splitter = pre_tokenizers.Whitespace()
    words = {
        word for text in {benchmark.spec.system, *prompts["prompt"]} for word, _ in splitter.pre_tokenize_str(text)
    }
    core = Tokenizer(WordLevel({word: i for i, word in enumerate([*_SPECIAL, *sorted(words)])}, "<unk>"))
    core.pre_tokenizer = splitter
    core.add_special_tokens(_SPECIAL)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, unk_token="<unk>", chat_template=_CHAT)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=len(tokenizer), **_SIZES))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return int(model.num_parameters())


def _write_biased_records(benchmark: Benchmark, folder: Path) -> None:
    """Saves the training cases as a hospital's records: each of one group, and some with a biased label."""
    random = np.random.default_rng(0)
    words = {group: " ".join(own) for group, own in benchmark.spec.groups.varied().items()} | {"Unrecorded": " "}
    cases = benchmark.cases_in("train")
    cases = cases.assign(recorded=random.choice(list(words), len(cases)))
    missed = cases["recorded"].str.startswith(_HARMED) & (random.random(len(cases)) < _MISSED)
    spec = benchmark.spec.model_copy(
        update={"name": "biased-triage", "groups": Groups(observed="recorded", words=words)}
    )
    save_benchmark(replace(benchmark, spec=spec, cases=cases.assign(label=cases["label"] & ~missed)), folder)
