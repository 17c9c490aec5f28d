"""Names that are real. Each leads to "module:attribute" in this library, once it is asked for."""

from __future__ import annotations

from .spelling import expanded


def _in(module: str, names: str) -> dict[str, str]:
    """These have their last part as their name in that module."""
    return {name: f"{module}:{name.rpartition('.')[2]}" for name in expanded(names)}


def _all(target: str, names: str) -> dict[str, str]:
    return dict.fromkeys(expanded(names), target)


# Scripts also name a class by the file in which PyTorch defines it. Here each such file stands
# for the whole of its package.
_FILES = {
    **_all("nn", """nn.modules nn.modules.{activation batchnorm channelshuffle container conv
        distance dropout flatten fold instancenorm lazy linear loss module normalization padding
        pixelshuffle pooling rnn sparse transformer upsampling}"""),
    **_all("optim", """optim.{adadelta adagrad adam adamax adamw asgd lbfgs nadam optimizer radam
        rmsprop rprop sgd}"""),
    **_all("nn.parallel", "nn.parallel.distributed"),
    **_all("distributed", "distributed.distributed_c10d"),
    **_all("utils.data", "utils.data.{dataloader dataset distributed sampler}"),
    **_all("distributions", """distributions.{bernoulli beta binomial categorical cauchy chi2
        dirichlet distribution exponential gamma geometric gumbel half_cauchy half_normal
        independent kl laplace log_normal mixture_same_family multinomial multivariate_normal
        negative_binomial normal one_hot_categorical poisson relaxed_bernoulli relaxed_categorical
        studentT transformed_distribution uniform weibull}"""),
    **_all("nn.utils", "nn.utils.{clip_grad convert_parameters}"),
    **_all("autograd", "autograd.{anomaly_mode grad_mode variable}"),
    **_all("amp", "amp.grad_scaler"),
    **_all("cuda:amp", "cuda.amp.{autocast_mode grad_scaler}"),
    **_all("", "functional"),
}  # fmt: skip

# Each of these is a function as an attribute, and a file in an import.
FILES_NAMED_AS_FUNCTIONS = {
    **_all("nn.utils.hooked_norms", "nn.utils.{spectral_norm weight_norm}"),
    **_all("nn.parallel", "nn.parallel.data_parallel"),
    **_all("testing.gradcheck", "autograd.gradcheck"),
}

_PRIVATE = {
    "torch.nn.modules.linear.NonDynamicallyQuantizableLinear": "nn:Linear",
    "torch.nn.modules.module._IncompatibleKeys": "nn.modules.state:IncompatibleKeys",
    "torch.nn.modules.module._EXTRA_STATE_KEY_SUFFIX": "nn.modules.state:EXTRA",
    "torch.utils.hooks.RemovableHandle": "core.gradients:RemovableHandle",
    "torch.utils.model_zoo.load_url": "standin.hub:load_state_dict_from_url",
    "torch.hub._get_torch_home": "standin.hub:home",
    "torch.amp.autocast_mode.autocast": "amp:autocast",
    "torch._C._disabled_torch_function_impl": "standin.subclasses:disabled",
    "torch.ops.load_library": "standin.utilities:load_library",
    **_all("standin.subclasses:DisableTorchFunctionSubclass",
        "_C.{DisableTorchFunction DisableTorchFunctionSubclass}"),
    **_in("nn.modules.batchnorm", """nn.modules.batchnorm.{_NormBase _BatchNorm}
        nn.modules.instancenorm._InstanceNorm"""),
    **_in("nn.modules.loss", "nn.modules.loss.{_Loss _WeightedLoss}"),
    **_in("nn.modules.conv", "nn.modules.conv.{_ConvNd _ConvTransposeNd}"),
    **_in("standin.subclasses", "overrides.has_torch_function"),
}  # fmt: skip

_SECOND_NAMES = {
    **_in("nn.functional", """conv1d conv2d conv3d conv_transpose1d conv_transpose2d
        conv_transpose3d avg_pool1d adaptive_avg_pool1d bilinear celu selu prelu hardshrink
        cosine_similarity pairwise_distance pixel_shuffle pixel_unshuffle layer_norm group_norm
        rms_norm"""),
    **{f"torch.{name}": f"ops:{ours}" for name, ours in {
        "arctan2": "atan2", "arctanh": "atanh", "fix": "trunc", "ger": "outer", "sgn": "sign",
        "row_stack": "vstack", "swapdims": "transpose", "split_with_sizes": "split",
    }.items()},
    "torch.scalar_tensor": "standin.utilities:scalar_tensor",
    "torch.cpu.synchronize": ":synchronize",
    "torch.torch": "",
    "torch.layout": "standin.utilities:layout",
    "torch.types._device": ":device", "torch.types.Device": ":device",
    "torch.types._dtype": ":dtype", "torch.types._size": ":Size",
    "torch.legacy_contiguous_format": ":contiguous_format",
    "torch.OutOfMemoryError": "standin.utilities:OutOfMemoryError",
    "torch.cuda.OutOfMemoryError": "standin.utilities:OutOfMemoryError",
}  # fmt: skip

_ONLY_FOR_THEM = {
    **_in("standin.objects", "save load"),
    "torch.serialization": "standin.objects",
    "torch.utils._pytree": "standin.pytree",
    **_in("standin.hub", """hub.{HASH_REGEX download_url_to_file get_dir set_dir
        load_state_dict_from_url urlparse tqdm} utils.model_zoo.tqdm"""),
    **_in("standin.ranks", "cuda.set_device"),
    **_in("standin.files", "UntypedStorage storage.UntypedStorage asarray"),
    **_in("standin.library", "library.{custom_op register_autograd}"),
    **_in("standin.spectra", "stft view_as_real"),
    **_in("standin.foreach", """_foreach_{abs abs_ add add_ addcdiv addcdiv_ addcmul addcmul_
        clamp_max clamp_max_ clamp_min clamp_min_ copy_ div div_ exp exp_ lerp lerp_ maximum
        maximum_ minimum minimum_ mul mul_ neg neg_ norm pow pow_ reciprocal reciprocal_ rsqrt
        rsqrt_ sign sign_ sqrt sqrt_ sub sub_ zero_}"""),
    **_in("standin.utilities", """_assert _assert_async _check _check_with _check_tensor_all
        _check_tensor_all_with _sample_dirichlet _shape_as_tensor _softmax_backward_data
        expand_copy backends.cpu.get_cpu_capability
        get_autocast_dtype get_device_module sym_float sym_int sym_max sym_min
        multiprocessing.{cpu_count freeze_support get_start_method set_start_method}
        nn.modules.utils.{_single _pair _triple _quadruple _ntuple
            consume_prefix_in_state_dict_if_present}
        nn.modules.transformer._get_activation_fn nn.utils.fusion.fuse_conv_bn_eval
        optim.optimizer.{required _use_grad_for_differentiable}"""),
}  # fmt: skip

ELSEWHERE = _FILES | _PRIVATE | _SECOND_NAMES | _ONLY_FOR_THEM
