"""Flash-Next's forward pass over rows of packed chats: fixed shapes, and no wait for the device."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tests.toy.text import BLOCK, END_OF_TEXT
from tests.toy.weights import NGRAMS, PREFIX, TABLE, TEXT

HIDDEN, STREAMS, HEAD = TEXT["hidden_size"], TEXT["hc_count"], TEXT["head_dim"]
ROTATED = int(HEAD * TEXT["rope_parameters"]["partial_rotary_factor"])
CHUNK = 64
DISTILLED_QUERIES = 96  # In each row.


def rms(x: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], eps=TEXT["rms_norm_eps"])


def heads_of(x: Tensor, size: int) -> Tensor:
    return x.unflatten(-1, (-1, size))


def repeat_heads(x: Tensor, heads: int) -> Tensor:
    return x[:, :, :, None].expand(-1, -1, -1, heads // x.shape[2], -1).flatten(2, 3)


def rows_at(x: Tensor, rows: Tensor) -> Tensor:
    """x[b, rows[b]] for each b."""
    index = rows.view(*rows.shape, *[1] * (x.dim() - 2)).expand(-1, -1, *x.shape[2:])
    return x.gather(1, index)


def unit_triangular_inverse(lower: Tensor) -> Tensor:
    """(I + lower)^-1 by doubling the diagonal blocks; a power series would overflow."""
    index = torch.arange(CHUNK, device=lower.device)
    distance = index[:, None] ^ index
    fixed = lower.detach()
    inverse = (distance == 0).float() - fixed * (distance == 1)
    for level in range(1, CHUNK.bit_length() - 1):
        inverse = inverse - inverse @ (fixed * (distance >> level == 1)) @ inverse
    # The last term is zero, but has the derivative of an inverse.
    return inverse - inverse @ (lower - fixed) @ inverse


def delta_rule(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, positions: Tensor
) -> Tensor:
    """The chunked form. The state starts at zero with each chat."""
    rows, length, heads, size = v.shape
    # Each becomes [chunks, rows, heads, CHUNK, width].
    q, k, v, g, beta, positions = (
        x.unflatten(1, (-1, CHUNK)).permute(1, 0, 3, 2, 4).contiguous()
        for x in (q, k, v, g[..., None], beta[..., None], positions[..., None, None])
    )
    index = torch.arange(CHUNK, device=v.device)
    back = index[:, None] - index
    total = g.squeeze(-1).cumsum(-1).unsqueeze(-1)
    decay = (total - total.mT).masked_fill((back < 0) | (back > positions), -math.inf).exp()
    carried = total.exp() * (positions > index[:, None])
    inverse = unit_triangular_inverse((k * beta) @ k.mT * decay * (back > 0))
    u, w = (inverse @ (beta * torch.cat([v, carried * k], -1))).split(size, -1)
    lasting = k.mT * decay[..., -1:, :]
    keeps = carried[..., -1:, :] * torch.eye(size, device=v.device) - lasting @ w
    states = [v.new_zeros(rows * heads, size, size)]
    for keep, add in zip(keeps.flatten(1, 2), (lasting @ u).flatten(1, 2), strict=True):
        states.append(torch.baddbmm(add, keep, states[-1]))
    state = torch.stack(states[:-1]).unflatten(1, (rows, heads))
    out = (carried * q) @ state + (q @ k.mT * decay) @ (u - w @ state)
    return out.permute(1, 0, 3, 2, 4).reshape(rows, length, heads, size)


class Pass:
    """One batch through the model. Attention is dense unless there is a `budget`."""

    def __init__(
        self, weights: dict[str, Tensor], batch: Tensor, budget: int | None = None
    ) -> None:
        self.weights, self.budget = weights, budget
        self.tokens, self.positions, self.generated = batch
        self.dtype = weights["lm_head.weight"].dtype
        self.index = torch.arange(batch.shape[-1], device=batch.device)
        self.starts = self.index - self.positions
        visible = (self.index <= self.index[:, None]) & (self.index >= self.starts[..., None])
        self.mask = torch.where(visible, 0.0, -math.inf).to(self.dtype)[:, None]
        exponents = torch.arange(0, ROTATED, 2, device=batch.device) / ROTATED
        frequencies = torch.exp(-exponents * math.log(TEXT["rope_parameters"]["rope_theta"]))
        angles = self.positions[..., None, None] * frequencies
        self.cos, self.sin = angles.cos().to(self.dtype), angles.sin().to(self.dtype)
        self.balance_losses: list[Tensor] = []
        self.indexer_losses: list[Tensor] = []
        self.expert_shares: list[Tensor] = []

    def saw_input(self, name: str, x: Tensor) -> None:
        """Calibration overrides this."""

    def weight(self, name: str) -> Tensor:
        return self.weights[f"{name}.weight"]

    def linear(self, name: str, x: Tensor) -> Tensor:
        self.saw_input(name, x)
        return F.linear(x, self.weight(name))

    def norm(self, name: str, x: Tensor, axes: int = 1) -> Tensor:
        return rms(x) * (1 + self.weight(name)).view(x.shape[-axes:])

    def look_up(self, name: str, rows: Tensor) -> Tensor:
        found = self.weights[name].index_select(0, rows.flatten())
        return found.view(*rows.shape, -1).to(self.dtype)

    def rope(self, x: Tensor, stride: int = 1) -> Tensor:
        cos, sin = self.cos[:, ::stride], self.sin[:, ::stride]
        a, b, rest = x.split([ROTATED // 2, ROTATED // 2, x.shape[-1] - ROTATED], -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1)

    def convolve(self, name: str, x: Tensor, dilation: int) -> Tensor:
        *earlier, current = self.weight(name)[:, 0].T.contiguous()
        y = x * current
        for steps, tap in enumerate(reversed(earlier), 1):
            back = steps * dilation
            y = torch.addcmul(y, x.roll(back, 1) * (self.positions >= back)[..., None], tap)
        return F.silu(y)

    def read(self, prefix: str, streams: Tensor) -> tuple[Tensor, Tensor]:
        """A block's input, and the normalised streams."""
        z = self.norm(f"{prefix}hc_norm", streams, 2)
        low = F.silu(self.linear(f"{prefix}input_mix_weight_down", z.flatten(2)) / STREAMS)
        mix = self.linear(f"{prefix}input_mix_weight_up", low).sigmoid()
        return (mix.view_as(z) * z).mean(2), z.flatten(2)

    def layer(self, prefix: str, streams: Tensor, kind: str) -> Tensor:
        mixer: Any = self.deltanet if kind == "linear_attention" else self.attention
        for name, block in (("attn", mixer), ("mlp", self.mixture)):
            connection = f"{prefix}{name}_hyper_connection."
            x, z = self.read(connection, streams)
            inject = 2 * (self.linear(f"{connection}block_inject_weight", z) / STREAMS).sigmoid()
            streams = torch.addcmul(streams, inject[..., None], block(prefix, x)[:, :, None])
        return streams

    def deltanet(self, layer: str, x: Tensor) -> Tensor:
        prefix, size = f"{layer}linear_attn.", TEXT["linear_key_head_dim"]
        key_heads, heads = TEXT["linear_num_key_heads"], TEXT["linear_num_value_heads"]
        y = self.convolve(f"{prefix}conv1d", self.linear(f"{prefix}in_proj_qkv", x), 1)
        qk, v = heads_of(y.float(), size).split([2 * key_heads, heads], 2)
        qk = qk * (qk.square().sum(-1, keepdim=True) + 1e-6).rsqrt()
        q, k = repeat_heads(qk, 2 * heads).chunk(2, 2)
        a = self.linear(f"{prefix}in_proj_a", x).float() + self.weights[f"{prefix}dt_bias"]
        g = -self.weights[f"{prefix}A_log"].float().exp() * F.softplus(a)
        beta = self.linear(f"{prefix}in_proj_b", x).float().sigmoid()
        out = rms(delta_rule(q / math.sqrt(size), k, v, g, beta, self.positions)).to(self.dtype)
        gate = self.linear(f"{prefix}in_proj_z", x).sigmoid()
        out = (out * self.weight(f"{prefix}norm")).flatten(2) * gate
        return self.linear(f"{prefix}out_proj", out)

    def attention(self, layer: str, x: Tensor) -> Tensor:
        prefix = f"{layer}self_attn."
        q, gate = heads_of(self.linear(f"{prefix}q_proj", x), 2 * HEAD).chunk(2, -1)
        k, v = (heads_of(self.linear(f"{prefix}{name}_proj", x), HEAD) for name in "kv")
        q = self.rope(self.norm(f"{prefix}q_norm", q))
        k = self.rope(self.norm(f"{prefix}k_norm", k))
        k, v = repeat_heads(k, q.shape[2]), repeat_heads(v, q.shape[2])
        mask = self.mask
        if self.budget:
            mask = self.sparse_mask(f"{prefix}indexer.", x, self.budget)
        elif x.requires_grad:
            self.distil(f"{prefix}indexer.", x.detach(), q.detach(), k.detach())
        q, k, v = (heads.transpose(1, 2) for heads in (q, k, v))
        out = F.scaled_dot_product_attention(q, k, v, mask)
        return self.linear(f"{prefix}o_proj", (out.transpose(1, 2) * gate.sigmoid()).flatten(2))

    def block_scores(self, prefix: str, x: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """The indexer's scores, and which blocks are complete ones of the query's own chat."""
        size = TEXT["indexer_head_dim"]
        projected = heads_of(self.linear(f"{prefix}index_qk_proj", x), size)
        q, raw_keys = projected.split([TEXT["indexer_n_heads"], 1], 2)
        q = rows_at(self.rope(self.norm(f"{prefix}q_layernorm", q)), queries)
        means = raw_keys.unflatten(1, (-1, BLOCK)).mean(2)
        keys = self.rope(self.norm(f"{prefix}k_layernorm", means), BLOCK).squeeze(2)
        scores = torch.einsum("bqhd,bkd->bqhk", q, keys).relu().float().sum(2) / math.sqrt(size)
        firsts = self.index[::BLOCK]
        is_own = firsts >= rows_at(self.starts, queries)[..., None]
        complete = is_own & (firsts + BLOCK - 1 <= queries[..., None])
        return scores.masked_fill(~complete, -1e4), complete

    def sparse_mask(self, prefix: str, x: Tensor, budget: int) -> Tensor:
        scores, complete = self.block_scores(prefix, x, self.index.expand_as(self.tokens))
        best = scores.argsort(dim=-1, descending=True, stable=True)[..., : budget // BLOCK]
        dropped = complete.scatter(-1, best, False).repeat_interleave(BLOCK, -1)
        return self.mask.masked_fill(dropped[:, None], -math.inf)

    def distil(self, prefix: str, x: Tensor, q: Tensor, k: Tensor) -> None:
        """Choosing blocks has no gradient, so the indexer learns where dense attention looks."""
        # Replies that come late in a chat have the most to lose.
        priority = self.positions * (1 + 30 * self.generated.roll(-1, 1))
        # The ids vary the choice, without a generator whose state a CUDA graph would have to own.
        luck = (self.tokens.cumsum(1) * 40503 + self.index * 7919) % 1021
        queries = (priority * luck).float().topk(DISTILLED_QUERIES).indices
        logits = torch.einsum("bqhd,bkhd->bqhk", rows_at(q, queries), k).float() / math.sqrt(HEAD)
        attention = (logits + rows_at(self.mask[:, 0], queries)[:, :, None]).softmax(-1)
        scores, complete = self.block_scores(prefix, x, queries)
        mass = heads_of(attention.mean(2), BLOCK).sum(-1) * complete
        self.indexer_losses.append(-(mass * scores.log_softmax(-1)).sum(-1).mean())

    def mixture(self, layer: str, x: Tensor) -> Tensor:
        """Every expert sees every token; those not chosen get a weight of zero."""
        prefix, count = f"{layer}mlp.", TEXT["num_experts"]
        logits = self.linear(f"{prefix}gate", x).float()
        top, chosen = logits.topk(TEXT["num_experts_per_tok"], sorted=False)
        routing = torch.zeros_like(logits).scatter(-1, chosen, top.softmax(-1))
        shares = (routing > 0).float().mean((0, 1)) / TEXT["num_experts_per_tok"]
        self.expert_shares.append(shares)
        self.balance_losses.append(count * (shares * logits.softmax(-1).mean((0, 1))).sum())

        def joined(name: str, axis: int) -> Tensor:
            parts = [self.weight(f"{prefix}experts.{index}.{name}") for index in range(count)]
            return torch.cat(parts, axis)

        inner = F.silu(F.linear(x, joined("gate_proj", 0))) * F.linear(x, joined("up_proj", 0))
        inner = inner.unflatten(-1, (count, -1))
        for name, seen in (("gate_proj", x), ("up_proj", x), ("down_proj", inner)):
            self.saw_input(f"{prefix}experts.{name}", seen)
        weighted = (inner * routing.to(self.dtype)[..., None]).flatten(2)
        shared = f"{prefix}shared_expert"
        inner = F.silu(self.linear(f"{shared}.gate_proj", x)) * self.linear(f"{shared}.up_proj", x)
        out = self.linear(f"{shared}_gate", x).sigmoid() * self.linear(f"{shared}.down_proj", inner)
        return out + F.linear(weighted, joined("down_proj", 1))

    def ple(self, prefix: str, streams: Tensor) -> Tensor:
        multipliers = self.weights[f"{NGRAMS}layer_multipliers"]
        second = self.tokens.roll(1, 1).masked_fill(self.positions == 0, END_OF_TEXT)
        third = second.roll(1, 1).masked_fill(second == END_OF_TEXT, END_OF_TEXT)
        pairs = self.tokens * multipliers[0] ^ second * multipliers[1]
        hashes = torch.stack([pairs, pairs ^ third * multipliers[2]], -1)[..., None]
        rows = (hashes % self.weights[f"{NGRAMS}ngram_heads_vocab_sizes"].view(2, -1)).flatten(2)
        found = self.look_up(TABLE, rows + self.weights[f"{NGRAMS}ngram_heads_offsets"]).flatten(2)
        key = heads_of(self.linear(f"{prefix}key_proj", found), HIDDEN)
        key = self.norm(f"{prefix}norm_key", key, 2)
        query = self.norm(f"{prefix}norm_query", streams, 2)
        match = (key * query).sum(-1, keepdim=True).float() / math.sqrt(HIDDEN)
        gate = (match.sign() * match.abs().clamp(min=1e-6).sqrt()).sigmoid().to(self.dtype)
        y = gate * self.linear(f"{prefix}value_proj", found)[:, :, None]
        normed = self.norm(f"{prefix}norm_conv", y, 2).flatten(2)
        return y + self.convolve(f"{prefix}conv1d", normed, TEXT["ngram_size"]).view_as(y)

    def logits(self) -> tuple[Tensor, Tensor]:
        """For the next token, and the MTP layer's for the one after it."""
        embedded = self.look_up(f"{PREFIX}embed_tokens.weight", self.tokens)
        streams = embedded[:, :, None].expand(-1, -1, STREAMS, -1).contiguous()
        for index, kind in enumerate(TEXT["layer_types"]):
            if index + 1 in TEXT["ple_layer_ids"]:
                streams = streams + self.ple(f"{PREFIX}layers.{index}.ple.", streams)
            streams = self.layer(f"{PREFIX}layers.{index}.", streams, kind)
        following = self.norm("mtp.pre_fc_norm_embedding", embedded.roll(-1, 1))
        hidden = self.norm("mtp.pre_fc_norm_hidden", streams.flatten(2)).view_as(streams)
        draft = self.linear("mtp.fc_embedding", following)[:, :, None]
        draft = draft + self.linear("mtp.fc_hidden", hidden)
        draft = self.layer("mtp.layers.0.", draft, "full_attention")
        return self.head(PREFIX, streams), self.head("mtp.", draft)

    def head(self, prefix: str, streams: Tensor) -> Tensor:
        return self.linear("lm_head", self.read(f"{prefix}hyper_connection_mixer.", streams)[0])

    def prediction_loss(self, logits: Tensor, ahead: int) -> Tensor:
        targets, counted = self.tokens.roll(-ahead, 1), self.generated.roll(-ahead, 1)
        losses = F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="none")
        return (losses * counted.flatten()).sum() / counted.sum().clamp(min=1)

    def losses(self) -> Tensor:
        """Of the next token, the MTP layer, the experts' balance and the indexers."""
        logits, draft_logits = self.logits()
        return torch.stack(
            [
                self.prediction_loss(logits, 1),
                self.prediction_loss(draft_logits, 2),
                torch.stack(self.balance_losses).mean(),
                torch.stack(self.indexer_losses).mean(),
            ]
        )
