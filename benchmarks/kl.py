"""Forward and backward of the chunked KL against plain autograd over chunks, on a GPU if there is one."""

import argparse
import multiprocessing
import resource
import time

import torch

from tokenloom.distill.kl import CHUNK_ROWS, kl_loss


def plain(student: torch.Tensor, teacher: torch.Tensor, temperature: float, rows: int) -> torch.Tensor:
    total = 0
    for ours, theirs in zip(student.split(rows), teacher.split(rows), strict=True):
        log_q, log_p = ((logits.float() / temperature).log_softmax(-1) for logits in (ours, theirs))
        total = total + (log_p.exp() * (log_p - log_q)).sum()
    return total * temperature**2 / len(student)


CASES = {"plain autograd, 1,024 rows": (plain, 1024), f"kl_loss, its default {CHUNK_ROWS} rows": (kl_loss, CHUNK_ROWS)}


def run(name: str, positions: int) -> tuple[float, int, float, list[float]]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    function, rows = CASES[name]

    def peak() -> int:
        if device == "cpu":
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        torch.cuda.synchronize()
        return torch.cuda.max_memory_allocated()

    torch.manual_seed(0)
    student, teacher = (torch.empty(positions, 50_257, dtype=torch.bfloat16, device=device).normal_() for _ in range(2))
    function(student[:2].clone().requires_grad_(), teacher[:2], 2.0, rows).backward()  # loads the kernels
    before, start = peak(), time.perf_counter()
    (loss := function(student.requires_grad_(), teacher, 2.0, rows)).backward()
    extra = peak() - before
    return time.perf_counter() - start, extra, loss.item(), student.grad[-1].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kl", description=__doc__)
    parser.add_argument("--positions", type=int, default=16_384)
    positions = parser.parse_args().positions
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:  # a peak for each
        results = {name: pool.apply(run, (name, positions)) for name in CASES}
    reference, ours = results.values()
    torch.testing.assert_close(
        torch.tensor(ours[3]) * positions, torch.tensor(reference[3]) * positions, rtol=0.02, atol=1e-7
    )
    gradient, chunk = positions * 50_257 * 2, CHUNK_ROWS * 50_257 * 4
    print(f"The gradient is {gradient / 1e9:.2f} GB, and a float32 chunk of kl_loss {chunk / 1e9:.3f} GB.")
    for name, (seconds, extra, loss, _) in results.items():
        print(f"{name}: {seconds:.2f} s ({seconds / reference[0]:.2f}x), {extra / 1e9:.2f} GB more, loss {loss:.5f}")


if __name__ == "__main__":
    main()
