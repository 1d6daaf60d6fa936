"""The science: a file per op family, each with its maths and its declaration."""

from biotorch_assembly.ops.atom_decoder import atom_readout, esmfold2_atom_attention_decoder
from biotorch_assembly.ops.atom_layer import atom_attention_layer
from biotorch_assembly.ops.atom_rotary import atom_rotary
from biotorch_assembly.ops.atom_tokens import token_broadcast, token_pooling
from biotorch_assembly.ops.msa_attention import sequence_weighted_msa_attention
from biotorch_assembly.ops.outer_product_mean import outer_product_mean
from biotorch_assembly.ops.pointwise import layer_norm, linear
from biotorch_assembly.ops.sequence_embedding import sequence_pair_embedding
from biotorch_assembly.ops.template_attention import (
    template_pair_attention,
    template_pair_cross_attention,
)
from biotorch_assembly.ops.template_batches import fold_templates, unfold_templates
from biotorch_assembly.ops.template_features import template_pair_features
from biotorch_assembly.ops.transition import transition
from biotorch_assembly.ops.triangle_attention import triangle_attention
from biotorch_assembly.ops.triangle_multiplication import triangle_multiplication

__all__ = [
    "atom_attention_layer",
    "atom_readout",
    "atom_rotary",
    "esmfold2_atom_attention_decoder",
    "fold_templates",
    "layer_norm",
    "linear",
    "outer_product_mean",
    "sequence_pair_embedding",
    "sequence_weighted_msa_attention",
    "template_pair_attention",
    "template_pair_cross_attention",
    "template_pair_features",
    "token_broadcast",
    "token_pooling",
    "transition",
    "triangle_attention",
    "triangle_multiplication",
    "unfold_templates",
]
