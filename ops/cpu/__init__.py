"""The compiled CPU backend. Its kernels are in `csrc/`."""

from .convolution import convolve as convolve
from .convolution import convolve_and_finish as convolve_and_finish
from .convolution import convolve_int8 as convolve_int8
from .convolution import weight_grad as weight_grad
from .convolution import weight_grad_by_source as weight_grad_by_source
from .kernel_map import count_pairs as count_pairs
from .kernel_map import index_plan as index_plan
from .kernel_map import reverse_plan as reverse_plan
from .kernel_map import window_plan as window_plan
from .local_response import local_response as local_response
from .local_response import local_response_grad as local_response_grad
from .normalization import moments as moments
from .normalization import normalize as normalize
from .normalization import normalize_affine_grads as normalize_affine_grads
from .normalization import normalize_and_add as normalize_and_add
from .normalization import normalize_grads as normalize_grads
from .normalization import normalize_input_grad as normalize_input_grad
from .pooling import max_pool as max_pool
from .pooling import max_pool_grad as max_pool_grad
from .pooling import max_pool_tied_grad as max_pool_tied_grad
from .pooling import sum_pool as sum_pool
from .sites import bounds as bounds
from .sites import inspect_order as inspect_order
from .sites import reach as reach
from .sites import sort_sites as sort_sites
from .voxels import voxel_means as voxel_means
