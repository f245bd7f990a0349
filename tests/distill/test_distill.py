import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tokenloom import distill
from tokenloom.errors import UsageError


def plain_kl(student, teacher, temperature):
    log_p, log_q = ((logits.double() / temperature).log_softmax(-1) for logits in (teacher, student))
    return temperature**2 * (log_p.exp() * (log_p - log_q)).sum(-1).mean()


def logits(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [(3 * torch.randn(*shape, generator=generator)).to(dtype).requires_grad_() for _ in range(2)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[:, :-1], lambda x: x.transpose(0, 1), lambda x: x[0, 0]])
@pytest.mark.parametrize(("temperature", "rows"), [(1, 1), (2.5, 4), (0.5, 1000)])
def test_the_gradient_is_the_plain_formulas(dtype, view, temperature, rows):
    student, teacher = logits(3, 5, 11, dtype=dtype)
    before = student.detach().clone()
    plain = plain_kl(view(student), view(teacher).detach(), temperature)
    (wanted,) = torch.autograd.grad(7 * plain, student)
    loss = distill.kl_loss(view(student), view(teacher), temperature, rows)
    (7 * loss).backward()
    assert loss.item() == pytest.approx(plain.item(), rel=1e-5)
    torch.testing.assert_close(student.grad, wanted)
    assert teacher.grad is None
    assert student.equal(before)


def test_only_the_logits_are_kept_for_the_backward_pass():
    student, teacher = logits(64, 100)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        distill.kl_loss(student, teacher, 2, 8)
    assert [tensor.data_ptr() for tensor in saved] == [student.data_ptr(), teacher.data_ptr()]


def test_each_pass_allocates_three_float32_chunks_however_many_there_are():
    student, teacher = logits(64, 1000, dtype=torch.bfloat16)
    storages = {}

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            if torch.is_tensor(result) and result.dtype == torch.float32 and result.numel() >= 1000:
                storages[result.untyped_storage().data_ptr()] = result.untyped_storage()  # kept, so none is reused
            return result

    with Watching():
        distill.kl_loss(student, teacher, 2, 4).backward()
    assert [storage.nbytes() for storage in storages.values()] == [3 * 4 * 1000 * 4] * 2


def test_logits_that_both_models_mask_add_nothing():
    student, teacher = logits(4, 9)
    mask = torch.zeros(4, 9)
    mask[:, 6:] = mask[3] = -math.inf
    loss = distill.kl_loss(student + mask, teacher + mask)
    plain = 3 / 4 * plain_kl(student[:3, :6], teacher[:3, :6].detach(), 1)
    assert loss.item() == pytest.approx(plain.item(), rel=1e-5)
    torch.testing.assert_close(torch.autograd.grad(loss, student), torch.autograd.grad(plain, student))
    assert distill.kl_loss(student[:3] + mask[:3], teacher[:3]) == math.inf


class Tiny(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embedding, self.head = torch.nn.Embedding(7, width), torch.nn.Linear(width, 7)
        self.dropout = torch.nn.Dropout()

    def forward(self, input_ids, labels, **options):
        hidden = self.dropout(self.embedding(input_ids))
        scores = self.head(hidden)
        loss = torch.nn.functional.cross_entropy(scores[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        return {"loss": loss, "logits": scores, "hidden_states": [hidden]}


def test_means_are_over_tokens_and_modes_are_restored():
    torch.manual_seed(0)
    student, teacher, ids = Tiny(4), Tiny(6).eval(), torch.randint(7, (5, 8))
    student.head.eval()
    whole, uneven = (distill.evaluate(student, teacher, batches) for batches in ([ids], [ids[:1], ids[1:]]))
    assert uneven == pytest.approx(whole | {"eval_batches": 2}, rel=1e-5)
    assert distill.evaluate(student, teacher, [ids[:1], ids[1:]], mean="batches")["kl"] != pytest.approx(whole["kl"])
    assert "hidden" not in whole  # its weight is 0, and the widths differ
    assert (student.training, student.head.training, teacher.training) == (True, False, False)


@pytest.mark.parametrize(
    "call",
    [
        lambda: distill.kl_loss(*logits(2, 3), temperature=0),
        lambda: distill.kl_loss(*logits(2, 3), temperature=math.nan),
        lambda: distill.kl_loss(*logits(2, 3), chunk_rows=0),
        lambda: distill.kl_loss(torch.zeros(2, 3), torch.zeros(1, 3)),
        lambda: distill.hidden_loss(torch.zeros(2, 3), torch.zeros(2, 4)),
        lambda: distill.Objective(temperature=math.inf),
        lambda: distill.Objective(kl_weight=math.nan),
        lambda: distill.evaluate(Tiny(4), Tiny(4), []),
        lambda: distill.evaluate(Tiny(4), Tiny(6), [[[1, 2]]], distill.Objective(hidden_weight=1)),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(UsageError):
        call()
