"""Fine-tunes distilgpt2 on the Zen of Python with the Hugging Face Trainer and numagrad's AdamW.

It checks that the loss follows torch.optim.AdamW's, and that a run resumed from a checkpoint continues it.

    pip install torch transformers accelerate
    python examples/python/finetune_gpt2.py
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

import numagrad.optim

MODEL = "distilbert/distilgpt2"
TOKENS = 16

# Rounding differs between any two float32 implementations, and training magnifies it.
TOLERANCE = 1e-3


def load_samples() -> list[dict[str, list[int]]]:
    text = subprocess.check_output([sys.executable, "-m", "this"], text=True)
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(text)["input_ids"]
    windows = [tokens[start : start + TOKENS] for start in range(0, len(tokens) - TOKENS, 4)]
    return [{"input_ids": window, "labels": window} for window in windows]


def train(adamw: Any, folder: Path, steps: int, save: bool = False, resume: str | None = None) -> list[float]:
    """Returns each step's loss. With `save`, it leaves a checkpoint two thirds of the way."""
    arguments = transformers.TrainingArguments(
        output_dir=str(folder),
        max_steps=steps,
        per_device_train_batch_size=1,
        logging_steps=1,
        save_strategy="steps" if save else "no",
        save_steps=2 * steps // 3,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        model=transformers.AutoModelForCausalLM.from_pretrained(MODEL),
        args=arguments,
        train_dataset=load_samples(),
        optimizer_cls_and_kwargs=(adamw, {"lr": 1e-4, "fused": True}),  # The one line that changes.
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train(resume_from_checkpoint=resume)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=24)
    steps = parser.parse_args().steps
    if steps < 2:
        parser.error("--steps must be 2 or more")

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        theirs = train(torch.optim.AdamW, folder, steps)
        ours = train(numagrad.optim.AdamW, folder, steps, save=True)
        resumed = train(numagrad.optim.AdamW, folder, steps, resume=f"{folder}/checkpoint-{2 * steps // 3}")

    print("step  torch.optim  numagrad   resumed")
    for step, losses in enumerate(zip(theirs, ours, resumed, strict=True), 1):
        print("{:4}  {:11.5f}  {:8.5f}  {:8.5f}".format(step, *losses))
    gap = max(abs(a - b) for a, b in zip(theirs, ours, strict=True))
    print(f"Largest gap to torch.optim: {gap:.1e}. Resumed run is identical: {resumed == ours}.")
    sys.exit(0 if gap <= TOLERANCE and resumed == ours else 1)


if __name__ == "__main__":
    main()
