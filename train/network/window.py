"""The model over one window as training needs it: with state resets and dropout, and fast."""

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding
from torch.nn.utils.rnn import pack_padded_sequence

from train.data.batches import Batch
from train.network.model import CharLSTM, layer_parameters
from train.network.products import linear
from train.network.recurrence import Recurrence
from train.network.soft_targets import SoftTargets
from train.network.softmax import output_loss

LSTMState = tuple[Tensor, Tensor]


class WindowLoss(nn.Module):
    """Maps a batch and a state to the summed loss and the next state."""

    def __init__(self, model: CharLSTM, bf16: bool = False, use_nn_lstm: bool = False) -> None:
        super().__init__()
        self.model = model
        self.dtype = torch.bfloat16 if bf16 else torch.float32  # of matrix products
        self._use_nn_lstm = use_nn_lstm  # the fast way on a GPU

    def forward(
        self,
        batch: Batch,
        state: LSTMState,
        dropouts: tuple[float, float] = (0, 0),
        negative_share: float = 1,
        soft_targets: SoftTargets | None = None,
    ) -> tuple[Tensor, LSTMState]:
        model = self.model
        x = model.embed(batch.tokens) if self._use_nn_lstm else batch.tokens
        h_next, c_next = [], []
        for layer, h, c in zip(model.layers, *map(model.split, state), strict=True):
            recurrent = dropout(layer_parameters(layer)[1], dropouts[1])
            if self._use_nn_lstm:
                x, c = _run_nn_lstm(layer, recurrent, x, (h, c), batch.resets)
            else:
                project = self._project_tokens if layer is model.layers[0] else self._project
                gates = project(layer, x.flatten(0, 1)).unflatten(0, batch.resets.shape)
                x, c = Recurrence.apply(gates, recurrent, h, c, batch.resets)
            h_next.append(x[-1].detach())
            c_next.append(c.detach())
            x = dropout(x, dropouts[0])
        top, targets = x.flatten(0, 1), batch.targets.flatten()
        if model.projection is not None:
            top = linear(top, model.projection, top.new_zeros(len(model.projection)), self.dtype)
        if soft_targets is None:
            loss = output_loss(model, top, targets, negative_share, self.dtype)
        else:
            loss = soft_targets.loss(model, top, targets, self.dtype)
        return loss, (torch.cat(h_next, 1), torch.cat(c_next, 1))

    def _project(self, layer: nn.Module, x: Tensor) -> Tensor:
        matrix, _, bias = layer_parameters(layer)
        return linear(x, matrix, bias, self.dtype)

    def _project_tokens(self, layer: nn.Module, tokens: Tensor) -> Tensor:
        """The first layer's input product, computed once for each distinct character."""
        distinct, places = tokens.unique(return_inverse=True)
        if self.model.embedding is None:
            matrix, _, bias = layer_parameters(layer)
            table = matrix.T[distinct] + bias
        else:
            table = self._project(layer, self.model.embed(distinct))
        return embedding(places, table.float()).to(self.dtype)  # its gradient sums in float32


def _run_nn_lstm(
    layer: nn.Module, recurrent: Tensor, x: Tensor, state: LSTMState, resets: Tensor
) -> tuple[Tensor, Tensor]:
    time, rows = resets.shape
    # Each stretch between resets is a sequence of its own, so that one call runs them all.
    resets = resets.T.flatten()
    places = torch.arange(time * rows, device=x.device)  # row after row
    begins = (resets | (places % time == 0)).nonzero().flatten()
    ends = torch.cat([begins[1:], places[-1:] + 1])
    order = pack_padded_sequence(
        begins + places[:time, None], (ends - begins).cpu(), enforce_sorted=False
    )
    packed = order._replace(data=x.transpose(0, 1).flatten(0, 1)[order.data])
    first = tuple((part[begins // time] * ~resets[begins, None])[None] for part in state)
    weights = {"weight_hh_l0": recurrent}
    output, (_, c) = torch.func.functional_call(layer, weights, (packed, first))
    outputs = output.data[order.data.argsort()].unflatten(0, (rows, time)).transpose(0, 1)
    return outputs.contiguous(), c[0, ends % time == 0]
