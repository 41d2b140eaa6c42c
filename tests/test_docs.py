"""The code and the diffs in the README and the docs run."""

import re
from pathlib import Path

import pytest
import torch

from .frameworks import ROOT, TORCHRUN, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def apply_diff(project, diff):
    source = (ROOT / "tests/projects" / f"{project}.py").read_text()
    for hunk in diff.split("@@\n"):
        old, new = (
            "".join(line[1:] for line in hunk.splitlines(True) if line[0] != dropped)
            for dropped in "+-"
        )
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


def migrate_project(framework, heading):
    section = (ROOT / f"docs/{framework}.md").read_text().split(f"\n### {heading}\n")[1]
    diff = find_code_blocks(section, "diff")[0]
    return apply_diff(
        f"{framework}_{heading.lower().replace('-', '_').replace(' ', '_')}", diff
    ), diff


def run_source(source):
    names = {"__name__": "__main__"}
    exec(compile(source, "<docs>", "exec"), names)
    return names


@pytest.mark.parametrize("heading", ["DCGAN", "Conditional", "Self-attention"])
@pytest.mark.seeded
def test_torchgan_projects_migrate_in_three_lines(heading):
    source, diff = migrate_project("torchgan", heading)
    assert sum(line[0] in "+-" for line in diff.splitlines()) <= 3
    loss = run_source(source.replace("epochs=2", "epochs=8"))["trainer"].losses["CTGeneratorLoss"]
    assert len(loss.history["forward"]) == 8 and loss.history["gap"][-1] > 0.1


@pytest.mark.parametrize(
    ("heading", "names"), [("Autoencoder", ["ct"]), ("CycleGAN", ["ct_a", "ct_b"])]
)
def test_torchgan_projects_with_their_own_train_ops(heading, names):
    from torchgan_ct import resume

    trainer = run_source(migrate_project("torchgan", heading)[0])["trainer"]
    assert trainer.loss_information["generator_iters"] > 0 and set(names) <= set(
        trainer.model_names
    )
    assert resume(trainer) == 2


def count_changed_lines(diff):
    return max(sum(line[0] == sign for line in diff.splitlines()) for sign in "+-")


def measure_brightness(names):
    """The data's is 0.7, and an untrained network's about 0."""
    if "autoencoder" in names:
        return names["autoencoder"](names["x"]).mean()
    return names["netG"](names.get("source", torch.randn(64, 6, 1, 1))).mean()


@pytest.mark.parametrize(
    "heading", ["DCGAN", "Mixed precision", "Lightning", "pix2pix", "Autoencoder", "CycleGAN"]
)
@pytest.mark.seeded
def test_pytorch_projects_migrate_in_four_lines_and_learn(heading):
    source, diff = migrate_project("pytorch", heading)
    assert count_changed_lines(diff) <= 4
    run_source(
        (ROOT / f"tests/projects/pytorch_{heading.lower().replace(' ', '_')}.py").read_text()
    )
    names = run_source(source)
    game = names.get("game") or names.get("game_b") or names["model"].game
    assert abs(measure_brightness(names) - 0.7) < 0.3 and game.statistics["gap"] != 0
    assert "scaler" not in names or names["scaler"].get_scale() >= 2**7  # 15 of 20 steps were taken


@pytest.mark.seeded
def test_the_vocoder_learns_before_and_after_migration():
    original = (ROOT / "tests/projects/pytorch_vocoder.py").read_text()
    for source in (original, migrate_project("pytorch", "Vocoder")[0]):
        names = run_source(source)
        assert abs(measure_brightness(names) - 0.7) < 0.3
    assert names["game"].statistics["gap"] != 0 and names["game"].statistics["ct"] != 0


def test_accelerate_with_two_processes():
    source, diff = migrate_project("pytorch", "Accelerate")
    check = """
local_weights = torch.cat([p.detach().flatten() for net in (netG, netD) for p in net.parameters()])
first, second = accelerator.gather(local_weights[None])
assert torch.equal(first, second) and abs(netG(torch.randn(64, 6, 1, 1)).mean() - 0.7) < 0.3
print("in step", flush=True)
accelerator.wait_for_everyone()
__import__("os")._exit(0)
"""
    Path("project.py").write_text(source + check)
    assert (
        count_changed_lines(diff) <= 4
        and run_python(*TORCHRUN, "project.py").stdout.count("in step") == 2
    )


def test_the_readmes_diffs_are_those_of_the_pages():
    expected = [
        migrate_project(framework, "DCGAN")[1] for framework in ("pytorch", "torchgan", "keras")
    ]
    assert find_code_blocks(PAGES[0].read_text(), "diff") == expected


@pytest.mark.keras
@pytest.mark.seeded
def test_the_keras_autoencoder():
    source, diff = migrate_project("keras", "Autoencoder")
    errors = run_source(source)["history"]["reconstruction_loss"]
    assert count_changed_lines(diff) <= 4 and errors[-1] < 0.7 * errors[0]


@pytest.mark.keras
@pytest.mark.parametrize("heading", ["DCGAN", "Conditional", "WGAN-GP"])
def test_keras_projects(heading):
    gan = run_source(migrate_project("keras", heading)[0])["gan"]
    assert gan.history.history["critic_loss"][-1] != 0 and gan.optimizer.iterations.numpy() == 4
    assert gan.generate(3).shape == (3, 8, 8, 1)


def test_keras_projects_before_migration_and_cyclegan_after():
    before = "".join(
        f"import tests.projects.{path.stem}\n" for path in ROOT.glob("tests/projects/keras_*.py")
    )
    check = "assert gan.g_optimizer.iterations == 8 and all(ct.built for ct in gan.cts)"
    with open("project.py", "w") as file:
        file.write(before + migrate_project("keras", "CycleGAN")[0] + check)
    run_python("project.py", KERAS_BACKEND="tensorflow")


def is_trained(optimizer):
    return bool(optimizer.state) and all(p.isfinite().all() for p in optimizer.state)


# For each Python block of a page, in order: a check of its variables and of what it printed.
SNIPPET_CHECKS = {
    "api": [
        lambda v, out: is_trained(v["optimizer"]) and out.count("Estimate(total=") == 2,
        lambda v, out: out == "(5,) (5, 100, 10)\n",
        lambda v, out: "modes=8" in out and Path("plans.png").exists(),
    ],
    "architecture": [lambda v, out: float(out) > 0],
    "choosing": [lambda v, out: v["ct"].spec.cost == "custom" and "Estimate(total=" in out],
    "keras": [
        lambda v, out: v["draws"].shape == (512, 80, 2) and (v["low"] < v["high"]).all(),
        lambda v, out: v["samples"].shape == (100, 2) and "mode: cooperative" in out,
    ],
    "method": [lambda v, out: "Estimate(total=" in out and "Conditional(slope=" in out],
    "pytorch": [
        lambda v, out: is_trained(v["optimizer"]) and "mode: cooperative" in out,
        lambda v, out: v["fake"].grad.any() and "features: (16,)" in out,
        lambda v, out: v["generator"].weight.grad.abs().sum() > 0,
    ],
    "torchgan": [
        lambda v, out: v["trainer"].start_epoch == 1 and v["trainer"].navigator.log_w.any()
    ],
}
SNIPPETS = [
    pytest.param(code, check, id=f"{page.stem}-{i}", marks=[pytest.mark.keras] * ("keras" in code))
    for page in PAGES
    for i, (code, check) in enumerate(
        zip(
            find_code_blocks(page.read_text(), "python"),
            SNIPPET_CHECKS.get(page.stem, []),
            strict=True,
        )
    )
]


@pytest.mark.parametrize(("code", "check"), SNIPPETS)
def test_snippets(code, check, capsys):
    variables, output = run_source(code), capsys.readouterr().out
    assert check(variables, output) and not re.search(r"\bnan\b", output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
