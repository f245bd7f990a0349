"""Train a small GPT. Stop it when you like, and start it again on any number of processes.

tokenloom build demo
torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/train.py --out run
"""

import argparse
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy

import tokenloom
from tokenloom.loader import Loader


class GPT(nn.Module):
    def __init__(self, vocab_size: int, seq_len: int, width: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocab_size, width), nn.Embedding(seq_len, width)
        for table in (self.tokens, self.positions):
            nn.init.normal_(table.weight, std=0.02)
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.blocks = nn.ModuleList(nn.TransformerEncoderLayer(width, 4, 4 * width, **options) for _ in range(2))
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1], ids.device)
        hidden = self.tokens(ids) + self.positions.weight
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return self.norm(hidden) @ self.tokens.weight.T


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", default="demo", help="a ref in the store that TOKENLOOM_STORE names")
    parser.add_argument("--out", type=Path, default=Path("run"), help="the checkpoint's folder")
    parser.add_argument("--steps", type=int, default=100, help="the step to stop at")
    parser.add_argument("--save-every", type=int, default=20)
    parser.add_argument("--global-batch", type=int, default=8)
    parser.add_argument("--seq-len", type=int, default=64)
    parser.add_argument("--width", type=int, default=64)
    return parser.parse_args()


def main() -> None:
    args = arguments()
    if "RANK" not in os.environ:
        raise SystemExit("start this with torchrun; see --help")
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    if args.global_batch % world:
        raise SystemExit(f"--global-batch {args.global_batch} cannot be shared equally by {world} ranks")

    path = args.out / "checkpoint.pt"
    saved = torch.load(path, map_location="cpu", weights_only=True) if path.exists() else None
    data = tokenloom.load(args.data)
    loader = Loader(data.train, args.seq_len, args.global_batch // world, labels="shifted", device=device)
    torch.manual_seed(0)
    model = GPT(data.vocab_size, args.seq_len, args.width).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    parts = {"loader": loader, "model": model, "optimizer": optimizer}
    if saved:
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    parallel = nn.parallel.DistributedDataParallel(model)

    # The range comes first, so that no batch is drawn after the last step.
    for step, batch in zip(range(saved["step"] + 1 if saved else 1, args.steps + 1), loader, strict=False):
        loss = cross_entropy(parallel(batch.input_ids).flatten(0, 1), batch.labels.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        total = loss.detach().clone()
        dist.all_reduce(total)
        sequences = [torch.empty_like(batch.indices) for _ in range(world)]
        dist.all_gather(sequences, batch.indices)
        if rank == 0:
            report = {"step": step, "loss": total.item() / world, "sequences": torch.cat(sequences).tolist()}
            print(json.dumps(report), flush=True)
            if step % args.save_every == 0 or step == args.steps:
                args.out.mkdir(parents=True, exist_ok=True)
                torch.save({"step": step} | {n: part.state_dict() for n, part in parts.items()}, f"{path}.part")
                os.replace(f"{path}.part", path)  # a kill never leaves half a checkpoint
    dist.destroy_process_group()


if __name__ == "__main__":
    try:
        main()
    except tokenloom.TokenloomError as error:
        raise SystemExit(str(error)) from None
