"""Train a tiny model on each of two recipes, and score both on one holdout that neither trained on.

python examples/compare_recipes.py a.yaml b.yaml

It needs Tokenloom's transformers extra, and uses the store that TOKENLOOM_STORE names.
"""

import argparse
import subprocess
import sys
from itertools import islice
from pathlib import Path

import tokenloom
from tokenloom import lineage
from tokenloom.flows import build_without_server
from tokenloom.loader import Loader


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipes", nargs=2, metavar="RECIPE", help="the baseline, and then the variant")
    parser.add_argument("--holdout", metavar="REF", help="the version to score on; by default the baseline's")
    parser.add_argument("--out", type=Path, default=Path("models"), help="the folder for both models")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--seq-len", type=int, default=128)
    parser.add_argument("--width", type=int, default=64, help="a multiple of 4")
    parser.add_argument("--seed", type=int, default=0, help="of the first weights and of the data's order")
    return parser.parse_args()


def check_comparable(ref: str, holdout: str) -> None:
    """Stop unless this version has the holdout's tokenizer, and trained on none of its held-out documents."""
    found = lineage.diff(holdout, ref)
    if any(change["key"] == "digest" for change in found["tokenizer"]):
        raise SystemExit(f"{ref} and {holdout} have different tokenizers, so their losses cannot be compared")
    kinds = {"documents": found["leaks"], "near-copies of documents": found["near_leaks"] or []}
    for kind, leaks in kinds.items():
        for leak in leaks:
            if (leak["trained_in"], leak["held_out_in"]) == (ref, holdout):
                raise SystemExit(
                    f"{ref} trained on {kind} that {holdout} holds out ({leak['documents']:,} of them), which would "
                    f"flatter its model: see tokenloom diff {holdout} {ref}"
                )
    unchecked = " (to check near-copies too, set near_dedupe in both)" if found["near_leaks"] is None else ""
    print(f"{ref} trained on nothing that {holdout} holds out{unchecked}", flush=True)


def train(ref: str, args: argparse.Namespace) -> Path:
    """Train from the same first weights, on the same number of tokens, whichever the version. Gives the folder."""
    import torch  # only now, so that a leak is told without the wait
    from transformers import GPT2Config, GPT2LMHeadModel

    data = tokenloom.load(ref)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    shape = {"n_positions": args.seq_len, "n_embd": args.width, "n_layer": 2, "n_head": 4}
    config = GPT2Config(vocab_size=data.vocab_size, bos_token_id=data.eos_id, eos_token_id=data.eos_id, **shape)
    torch.manual_seed(args.seed)
    model = GPT2LMHeadModel(config).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    loader = Loader(data.train, args.seq_len, args.batch_size, labels="shifted", seed=args.seed, device=device)
    for batch in islice(loader, args.steps):
        logits = model(batch.input_ids).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch.labels.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    folder: Path = args.out / ref.replace("@", "-")
    model.save_pretrained(folder)
    data.save_tokenizer(folder)  # by which evaluate knows that the ids mean the same
    print(f"Trained {folder} for {args.steps:,} steps", flush=True)
    return folder


def main() -> None:
    args = arguments()
    refs = [build_without_server(recipe)["ref"] for recipe in args.recipes]
    if refs[0] == refs[1]:
        raise SystemExit(f"both recipes give {refs[0]}, so there is nothing to compare")
    holdout = tokenloom.load(args.holdout or refs[0])
    if not holdout.validation.num_documents:
        raise SystemExit(f"{holdout.ref} has no validation documents: give its recipe a holdout")
    for ref in refs:
        check_comparable(ref, holdout.ref)
    students = [f"--student={train(ref, args)}" for ref in refs]
    command = [sys.executable, "-m", "tokenloom", "evaluate", holdout.ref, *students, "--no-server"]
    raise SystemExit(subprocess.run(command).returncode)


if __name__ == "__main__":
    try:
        main()
    except tokenloom.TokenloomError as error:
        raise SystemExit(str(error)) from None
