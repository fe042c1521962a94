"""Stock layers, and the operations on tensors that models are written in."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, parametrize
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from .base import CLASSES, WIDTH, Dense, Layer


class Lstm(Layer):
    def setup(self, model, config):
        self.lstm = nn.LSTM(2, WIDTH // 2, num_layers=2, batch_first=True, bidirectional=True)

    def forward(self, h):
        return self.lstm(h.view(-1, 4, 2))[0][:, -1]


class LstmFromAState(Layer):
    def setup(self, model, config):
        self.lstm = nn.LSTM(2, WIDTH, bias=False)

    def forward(self, h):
        outputs, (_, cell) = self.lstm(h.view(-1, 4, 2).transpose(0, 1), (h.tanh()[None], h[None]))
        return outputs.mean(0) + cell[0]


class LstmWithASlope(LstmFromAState):
    def forward(self, h):
        with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):  # cuDNN's has no second derivative
            h = h if h.requires_grad else h.clone().requires_grad_()
            return torch.autograd.grad(super().forward(h).sum(), h, create_graph=True)[0]


class FrozenBatchNorm(Layer):
    def setup(self, model, config):
        self.norm = nn.BatchNorm1d(WIDTH)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, h):
        return self.norm.eval()(h)


class RowsFromTheEnd(Dense):
    def forward(self, h):
        rows = -1 - h.argmax(1) % len(h)
        return self.linear(h)[rows].index_add(0, rows + len(h), h)


class TargetInInferenceMode(Dense):
    def forward(self, h):
        with torch.inference_mode():
            target = self.linear(h).T.reshape(-1).double().view(WIDTH, -1).T
        return self.linear(h) * target.float().tanh().clone()


class GruWithLearnedStart(Layer):
    def setup(self, model, config):
        self.gru, self.start = nn.GRU(2, WIDTH), nn.Parameter(0.1 * torch.randn(1, 1, WIDTH))

    def forward(self, h):
        self.gru.flatten_parameters()
        return self.gru(h.view(-1, 4, 2).transpose(0, 1), self.start.repeat(1, len(h), 1))[1][0]


class RnnOnPaddedSequences(Layer):
    def setup(self, model, config):
        self.rnn = nn.RNN(2, WIDTH, batch_first=True)

    def forward(self, h):
        lengths = [4 - row % 3 for row in range(len(h))]
        sequences = pack_padded_sequence(h.view(-1, 4, 2), lengths, batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.rnn(sequences)[0], batch_first=True)[0].mean(1)


class CellsInALoop(Layer):
    def setup(self, model, config):
        self.lstm, self.gru = nn.LSTMCell(4, 4), nn.GRUCell(4, WIDTH)

    def forward(self, h):
        lower = upper = None
        for piece in h.chunk(2, dim=1):
            lower = self.lstm(piece, lower)
            upper = self.gru(lower[0], upper)
        return upper


def _shrunk(linear):
    """A normalised weight turns faster when it is small, so that eight steps show whether the norm was applied."""
    linear.weight.data.mul_(0.2)
    return linear


class OldSpectralNorm(Dense):
    def setup(self, model, config):
        nn.utils.spectral_norm(_shrunk(self.linear))


class SpectralNorm(Dense):
    def setup(self, model, config):
        parametrizations.spectral_norm(_shrunk(self.linear))


class OldWeightNorm(Dense):
    def setup(self, model, config):
        nn.utils.weight_norm(_shrunk(self.linear)).weight_g.data.fill_(1.0)


class WeightNorm(Dense):
    def setup(self, model, config):
        parametrizations.weight_norm(_shrunk(self.linear)).parametrizations.weight.original0.data.fill_(1.0)


class _Symmetric(nn.Module):
    def forward(self, weight):
        return weight.triu() + weight.triu(1).T


class OwnParametrization(Dense):
    def setup(self, model, config):
        parametrize.register_parametrization(self.linear, "weight", _Symmetric())


class BatchNorms(Layer):
    """With no momentum, the second reads its count of batches as a Python number."""

    def setup(self, model, config):
        self.moving, self.cumulative = nn.BatchNorm1d(WIDTH, eps=1e-2), nn.BatchNorm2d(2, momentum=None)

    def forward(self, h):
        return self.moving(h) + self.cumulative(h.view(-1, 2, 2, 2)).flatten(1)


class OtherNorms(Layer):
    def setup(self, model, config):
        self.group, self.layer, self.rms = nn.GroupNorm(2, WIDTH, eps=1e-2), nn.LayerNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.instance = nn.InstanceNorm1d(2, eps=1e-2, affine=True, track_running_stats=True)

    def forward(self, h):
        return (self.group(h) + self.layer(h) + self.rms(h) + self.instance(h.view(-1, 2, 4)).flatten(1)) / 4


class Convolutions(Layer):
    def setup(self, model, config):
        self.net = nn.Sequential(
            nn.ConvTranspose2d(2, 4, 4, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(4, 2, 3, padding=1, groups=2, padding_mode="reflect"),
            nn.MaxPool2d(2),
            nn.Flatten(),
        )

    def forward(self, h):
        return self.net(h.view(-1, 2, 2, 2))


class NarrowAndPointwiseConvolutions(Layer):
    def setup(self, model, config):
        self.layers = nn.Sequential(
            nn.ConvTranspose2d(2, 3, (3, 2), stride=(2, 3), padding=(1, 0), output_padding=1, dilation=(1, 2)),
            nn.Conv2d(3, 5, 1, stride=(2, 4), bias=False),
            nn.Tanh(),
            nn.Conv2d(5, 2, 1),
        )

    def forward(self, h):
        return self.layers(h.view(-1, 2, 2, 2)).flatten(1)


class CausalConvolution(Layer):
    def setup(self, model, config):
        self.conv = nn.Conv1d(1, 2, 2, dilation=2)

    def forward(self, h):
        longer = F.interpolate(h[:, None], scale_factor=2, mode="linear")
        return F.adaptive_avg_pool1d(F.gelu(self.conv(F.pad(longer, (2, 0)))), 4).flatten(1)


class TransformerLayer(Layer):
    """It has no biases: the keys' has no true gradient, and Adam would follow its rounding errors."""

    def setup(self, model, config):
        self.block = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True, layer_norm_eps=1e-2, bias=False)

    def forward(self, h):
        return self.block(h.view(-1, 2, 4)).flatten(1)


class CausalAttention(Layer):
    def setup(self, model, config):
        self.qkv = nn.Linear(2, 6, bias=False)
        self.register_buffer("future", torch.ones(4, 4, dtype=torch.bool).triu(1), persistent=False)

    def forward(self, h):
        q, k, v = self.qkv(h.view(-1, 1, 4, 2)).chunk(3, dim=-1)
        by_hand = (q @ k.mT).masked_fill(self.future, float("-inf")).softmax(-1) @ v
        return (by_hand + F.scaled_dot_product_attention(q, k, v, is_causal=True)).flatten(1)


class PaddedEmbedding(Layer):
    def setup(self, model, config):
        self.table = nn.Embedding(3, 1, padding_idx=1)

    def forward(self, h):
        tokens = torch.bucketize(h.detach(), torch.tensor([-0.3, 0.3], device=h.device))
        return self.table(tokens).squeeze(-1)


class EmbeddingWithMaxNorm(Layer):
    """Its forward pass rewrites the rows that it looks up. In `evaluate`, the engine would undo that."""

    def setup(self, model, config):
        self.table = nn.Embedding(CLASSES, WIDTH)

    def forward(self, h):
        return F.embedding(h[:, :CLASSES].argmax(1), self.table.weight, max_norm=1.0 if self.training else None)


class TiedWeights(Dense):
    def setup(self, model, config):
        self.again = nn.Linear(WIDTH, WIDTH)
        self.again.weight = self.linear.weight

    def forward(self, h):
        return F.linear(self.again(self.linear(h).tanh()), self.linear.weight.T)


class MaskedWrites(Dense):
    def forward(self, h):
        out = self.linear(h).clone()
        out[out > 0.4] = 0.4
        out[:, ::2].masked_fill_(h[:, ::2] < -0.5, 0.0)
        return out


class WritesIntoZeros(Dense):
    """The tensor is the same for all members when it is made, and a view of it is older than the writes."""

    def forward(self, h):
        out = torch.zeros(len(h), WIDTH, device=h.device)
        left = out[:, :4]
        out[:, 1:] = self.linear(h)[:, :-1]
        out[torch.arange(len(h)), h.argmax(1)] += 0.5
        return out + left.sum(1, keepdim=True) / 4


class TopKAndScatter(Dense):
    def forward(self, h):
        values, indices = self.linear(h).topk(3, dim=1)
        return torch.zeros(h.shape, device=h.device).scatter_(1, indices, values)


class MessagePassing(Dense):
    def forward(self, h):
        targets = torch.arange(len(h), device=h.device) // 2
        summed = torch.zeros(h.shape, device=h.device).index_add_(0, targets, self.linear(h))
        return summed.scatter_reduce(0, targets[:, None].expand_as(h), h, "mean")


class SortAndGather(Dense):
    def forward(self, h):
        values, order = self.linear(h).sort(dim=1, descending=True)
        return values.cumsum(1) / 4 + h.gather(1, order).roll(1, 1).flip(1)


class Einsum(Layer):
    def setup(self, model, config):
        self.core = nn.Parameter(0.1 * torch.randn(WIDTH, WIDTH, WIDTH))

    def forward(self, h):
        return torch.einsum("bi,ijk,bj->bk", h, self.core, h)


class LinearAlgebra(Dense):
    def forward(self, h):
        gram = self.linear.weight @ self.linear.weight.T + torch.eye(WIDTH, device=h.device)
        whitened = torch.linalg.solve_triangular(torch.linalg.cholesky(gram), h.T, upper=False)
        return torch.linalg.solve(gram, whitened).T + 0.1 * torch.linalg.slogdet(gram)[1]


class FourierFilter(Layer):
    def setup(self, model, config):
        self.filter = nn.Parameter(0.5 * torch.randn(WIDTH // 2 + 1, 2))

    def forward(self, h):
        return torch.fft.irfft(torch.fft.rfft(h) * torch.view_as_complex(self.filter), WIDTH)


class StraightThroughOneHot(Dense):
    def forward(self, h):
        soft = self.linear(h).softmax(1)
        return F.one_hot(soft.argmax(1), WIDTH) + soft - soft.detach()


class OtherPrecision(Layer):
    def setup(self, model, config):
        self.linear = nn.Linear(WIDTH, WIDTH, dtype=torch.float64)

    def forward(self, h):
        return self.linear(h.double()).type_as(h)


class RoutedExperts(Layer):
    """Each member sends another number of rows to each expert."""

    packs = False

    def setup(self, model, config):
        self.experts = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))

    def forward(self, h):
        out, choice = torch.zeros_like(h), h[:, :2].argmax(1)
        for number, expert in enumerate(self.experts):
            out[choice == number] = expert(h[choice == number])
        return out


class SparseMatrix(Dense):
    packs = False

    def setup(self, model, config):
        self.register_buffer("neighbours", (torch.eye(WIDTH) + torch.eye(WIDTH).roll(1, 0)).to_sparse())

    def forward(self, h):
        return torch.sparse.mm(self.neighbours, self.linear(h).T).T


class IteratedUntilSmall(Dense):
    packs = False

    def forward(self, h):
        out = self.linear(h)
        while out.abs().max() > 0.5:
            out = 0.7 * out
        return out
