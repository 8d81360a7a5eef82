import numpy as np
import pytest
import torch

import numagrad
from numagrad import ops

HALF_RATE = "base_lr: 0.5"


def ones(*shape):
    return np.ones(shape, np.float32)


def test_multipliers_scale_the_rate_and_the_decay():
    weights = [ones(2), ones(2), ones(2)]
    solver = numagrad.Solver("base_lr: 0.25 weight_decay: 0.5", weights, [1, 2, 0], [1, 0, 1])
    result = solver.step([ones(2)] * 3)
    assert [w[0] for w in weights] == [1 - 0.25 * 1.5, 1 - 0.5, 1]
    assert result == (0.25, None, False)
    assert solver.iteration == 1


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_elements_match_by_index_whatever_the_order_in_memory(convert):
    weights = np.zeros((2, 3, 4), np.float32).transpose(2, 0, 1)
    gradient = np.arange(48, dtype=np.float32).reshape(4, 2, 6)[..., ::2]
    numagrad.Solver(HALF_RATE, [convert(weights)]).step([convert(gradient)])
    np.testing.assert_array_equal(weights, -0.5 * gradient)


def test_a_tensor_whose_storage_was_replaced_is_followed():
    weights = torch.zeros(3)
    solver = numagrad.Solver(HALF_RATE, [weights])
    weights.data = torch.ones(3)
    solver.step([torch.ones(3)])
    assert weights.tolist() == [0.5] * 3
    weights.data = torch.ones(2)
    with pytest.raises(ValueError, match="has changed its type, shape"):
        solver.step([torch.ones(2)])


@pytest.mark.parametrize(
    ("gradients", "error", "message"),
    [
        ([ones(2)], ValueError, "gradients has 1 entries, but needs one for each of 2"),
        ([ones(2), ones(3)], ValueError, r"gradients\[1\] has shape \(3,\)"),
        ([ones(2), np.ones(2)], TypeError, r"gradients\[1\] has type float64"),
        ([ones(2), ones(2).astype(">f4")], TypeError, r"gradients\[1\] has type >f4"),
        ([ones(2), [1.0, 1.0]], TypeError, r"gradients\[1\] is a list"),
        (ones(2, 2), TypeError, "must be a list"),
    ],
)
def test_a_bad_gradient_is_named_and_nothing_moves(gradients, error, message):
    weights = [ones(2), ones(2)]
    with pytest.raises(error, match=message):
        numagrad.Solver(HALF_RATE, weights).step(gradients)
    assert np.all(np.array(weights) == 1)


def test_weights_that_cannot_be_updated_in_place_are_refused():
    whole = ones(4)
    for tensors, message in [
        ([whole[::2]], "gaps"),
        ([np.frombuffer(bytes(8), np.float32)], "read-only"),
        ([whole[:3], whole[2:]], "share memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            numagrad.Solver(HALF_RATE, tensors)


def test_problems_in_the_text_are_raised_and_doubts_are_warned_of():
    with pytest.raises(ValueError, match='did you mean "multistep"'):
        numagrad.Solver('lr_policy: "mutlistep"', [])
    with pytest.raises(ValueError, match="is for bfloat16 tensors"):
        numagrad.Solver("data_type: BF16", [ones(1)])
    with pytest.warns(UserWarning, match="momentum is not set"):
        numagrad.Solver('type: "Adam"', [])


def test_only_changeable_hyperparameters_can_be_set():
    solver = numagrad.Solver(HALF_RATE + ' changeable: "base_lr"', [])
    solver.set(base_lr=2)
    assert solver.step([]).learning_rate == 2
    with pytest.raises(ValueError, match="momentum is a constant"):
        solver.set(momentum=0.5)


def test_plateau_drops_the_rate_when_the_loss_stalls():
    solver = numagrad.Solver('base_lr: 1 lr_policy: "plateau" gamma: 0.5 plateau_winsize: 2', [])
    assert [solver.step([], loss=loss).learning_rate for loss in (3, 2, 2, 2)] == [1, 1, 1, 0.5]


@pytest.mark.parametrize("precision", ["fp32", "mixed", "split", "compact"])
def test_a_resumed_solver_gives_the_same_bits(precision):
    text = (
        """type: "AdamW" base_lr: 0.01 lr_policy: "plateau" gamma: 0.5 plateau_winsize: 3 average_loss: 2"""
    )
    dtype = torch.float32 if precision == "fp32" else torch.bfloat16
    torch.manual_seed(0)
    gradients = torch.randn(8, 5, 7, dtype=dtype)
    first, second = torch.randn(7, 5, dtype=dtype).t(), torch.zeros(7, 5, dtype=dtype).t()
    whole, resumed = (numagrad.Solver(text, [weights], precision=precision) for weights in (first, second))
    for gradient in gradients[:2]:
        whole.step([gradient], loss=1)
    resumed.load_state_dict(whole.state_dict())
    for gradient in gradients[2:]:
        assert whole.step([gradient], loss=1) == resumed.step([gradient], loss=1)
    assert torch.equal(first, second)


def test_decayed_adagrad_averages_the_square():
    param, moment = ones(2), 4 * ones(2)
    ops.decayed_adagrad(param, 2 * ones(2), moment, np.array([0.5]), decay=0.5, epsilon=0)
    assert (param[0], moment[0]) == (1 - 0.5 * 2 / 2, 4)


def test_sgd0_scales_then_steps_on_every_thread():
    var = ones(100_003)
    ops.sgd0_var_update(var, ones(100_003), slr0=0.25, wdsf0=0.5)
    assert np.all(var == 0.25)


@pytest.mark.parametrize(("cap", "expected"), [(0.25, 0.875), (None, -0.5), (0, 0)])
def test_adam_var_update_takes_squared_norms(cap, expected):
    var = ones(1)
    ops.adam_var_update(var, 2 * ones(1), r1=9, r2=4, learning_rate=0.5, max_weight_norm=cap)
    assert var[0] == expected


def test_an_operator_checks_every_tensor_before_it_writes():
    xs, state = [ones(2), ones(2)], ones(2)
    with pytest.raises(ValueError, match=r"hs\[1\] has shape \(3,\)"):
        ops.adagrad(1, 0, xs, [ones(2)] * 2, [state, ones(3)])
    with pytest.raises(ValueError, match=r"hs\[0\] and hs\[1\] share memory"):
        ops.adagrad(1, 0, xs, [ones(2)] * 2, [state, state])
    with pytest.raises(ValueError, match="xs has 2, gs has 1"):
        ops.adagrad(1, 0, xs, [ones(2)], [state, ones(2)])
    assert np.all(np.array([*xs, state]) == 1)


def test_a_gradient_may_be_another_tensors_weights():
    a, b = ones(3), 2 * ones(3)
    numagrad.Solver(HALF_RATE, [a, b]).step([b, a])
    assert (a[0], b[0]) == (0, 1.5)
    ramp = np.arange(40, dtype=np.float32)
    ops.sgd0_var_update(ramp[1:], ramp[:-1], 1, 1)
    assert (ramp[1:] == 1).all()


def test_a_checkpoint_carries_what_set_changed():
    text = 'type: "TorchSGD" base_lr: 1 changeable: ["base_lr", "momentum"]'
    first, second = ones(), ones()
    source, target = numagrad.Solver(text, [first]), numagrad.Solver(text, [second])
    source.set(base_lr=0.25, momentum=0.5)
    source.step([np.float32(1)])
    target.load_state_dict(source.state_dict())
    target.step([np.float32(1)])
    assert second == 1 - 0.25 - 0.25 * 1.5


def test_gamma_without_a_policy_gives_a_warning():
    with pytest.warns(UserWarning, match="lr_policy is not set"):
        numagrad.Solver("base_lr: 1 gamma: 0.1 stepsize: 5", [ones(1)])


def test_loading_a_state_undoes_a_later_change_of_a_hyperparameter():
    weights = np.zeros(1, np.float32)
    solver = numagrad.Solver('base_lr: 0.25 changeable: "base_lr"', [weights])
    state = solver.state_dict()
    solver.set(base_lr=2)
    with pytest.raises(ValueError, match="needs"):
        solver.load_state_dict(state | {"tensors": [{}]})
    solver.step([np.ones(1, np.float32)])
    assert weights[0] == -2
    solver.load_state_dict(state)
    solver.step([np.ones(1, np.float32)])
    assert weights[0] == -0.25


def test_a_schedule_that_sets_the_rate_itself_refuses_another():
    text = """lr_policy: "pcl_dnn" lr_change_epochs: 0 learning_rate: 0.1 momentum: 0 weight_decay: 0
        iterations_per_epoch: 1 changeable: "base_lr" """
    solver = numagrad.Solver(text, [np.zeros(1, np.float32)])
    with pytest.raises(ValueError, match="sets base_lr"):
        solver.set(base_lr=2)


def test_the_state_of_torch_tensors_passes_through_torch_load(tmp_path):
    text = HALF_RATE + " momentum: 0.5"
    source, weights = numagrad.Solver(text, [torch.ones(2, 3).t()]), torch.zeros(3, 2)
    source.step([torch.ones(3, 2)])
    torch.save(source.state_dict(), tmp_path / "state.pt")
    target = numagrad.Solver(text, [weights])
    target.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    target.step([torch.zeros(3, 2)])
    assert weights.tolist() == [[0.25] * 2] * 3


def test_a_state_whose_last_array_holds_no_numbers_changes_nothing():
    weights = [ones(1), ones(1)]
    solver = numagrad.Solver(HALF_RATE, weights)
    state = solver.state_dict()
    state["tensors"][1]["master"] = np.array(["one"])
    solver.step([ones(1)] * 2)
    with pytest.raises(ValueError, match="one"):
        solver.load_state_dict(state)
    assert (weights[0][0], solver.iteration) == (0.5, 1)


def test_a_norm_may_be_a_tensor_that_needs_a_gradient():
    weights = torch.nn.Parameter(torch.ones(4))
    ops.adam_var_update(weights, torch.ones(4), weights.square().sum(), torch.tensor(16).bfloat16(), 0.5)
    assert weights.tolist() == [1 - 0.5 * 2 / 4] * 4


def test_a_path_is_not_taken_for_the_text(tmp_path):
    with pytest.raises(TypeError, match="must be a file's text"):
        numagrad.Solver(tmp_path / "solver.prototxt", [ones(1)])
