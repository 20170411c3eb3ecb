"""The model over one window as training needs it: with state resets and dropout, and fast."""

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding
from torch.nn.utils.rnn import pack_padded_sequence

from train.data.batches import Batch
from train.network.model import CharLSTM, layer_parameters
from train.network.products import linear
from train.network.recurrence import Recurrence
from train.network.softmax import output_loss

State = tuple[Tensor, Tensor]


class WindowLoss(nn.Module):
    """A batch and a state to the summed loss and the next state."""

    def __init__(self, model: CharLSTM, bf16: bool = False, stock: bool = False) -> None:
        super().__init__()
        self.model = model
        self.dtype = torch.bfloat16 if bf16 else torch.float32  # of matrix products
        self._stock = stock  # run on torch.nn.LSTM, which is the fast way on a GPU

    def forward(
        self,
        batch: Batch,
        state: State,
        dropouts: tuple[float, float] = (0, 0),
        rivals: float = 1,
    ) -> tuple[Tensor, State]:
        model = self.model
        run_layer = self._stock_layer if self._stock else self._cpu_layer
        x = batch.tokens
        h_next, c_next = [], []
        for layer, h, c in zip(model.layers, *map(model.split, state), strict=True):
            recurrent = dropout(layer_parameters(layer)[1], dropouts[1])
            x, c = run_layer(layer, recurrent, x, (h, c), batch.fresh)
            h_next.append(x[-1].detach())
            c_next.append(c.detach())
            x = dropout(x, dropouts[0])
        loss = output_loss(model, x.flatten(0, 1), batch.targets.flatten(), rivals, self.dtype)
        return loss, (torch.cat(h_next, 1), torch.cat(c_next, 1))

    def _cpu_layer(
        self, layer: nn.Module, recurrent: Tensor, x: Tensor, state: State, fresh: Tensor
    ) -> tuple[Tensor, Tensor]:
        from_below, _, bias = layer_parameters(layer)
        if x.is_floating_point():
            gates = linear(x.flatten(0, 1), from_below, bias, self.dtype)
        else:
            # The first layer's input product is needed once for each distinct character.
            distinct, places = x.flatten().unique(return_inverse=True)
            if self.model.embedding is None:
                table = from_below.T[distinct] + bias
            else:
                table = linear(self.model.embed(distinct), from_below, bias, self.dtype)
            gates = embedding(places, table.float()).to(self.dtype)  # its gradient sums in float32
        return Recurrence.apply(gates.unflatten(0, fresh.shape), recurrent, *state, fresh)

    def _stock_layer(
        self, layer: nn.Module, recurrent: Tensor, x: Tensor, state: State, fresh: Tensor
    ) -> tuple[Tensor, Tensor]:
        x = x if x.is_floating_point() else self.model.embed(x)
        time, rows = fresh.shape
        # Each stretch between resets is a sequence of its own, so that one call runs them all.
        resets = fresh.T.flatten()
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
