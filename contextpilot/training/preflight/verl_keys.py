"""Each of verl's keys, by whether it has an effect on our path through verl. A key stands for those under it too."""

from collections.abc import Callable
from typing import NamedTuple

from omegaconf import DictConfig, OmegaConf

ACTOR, REF, ROLLOUT, MODEL = (f"actor_rollout_ref.{part}" for part in ("actor", "ref", "rollout", "model"))


class Unused(NamedTuple):
    """Keys that have no effect, and what to tell a user who changes one."""

    keys: list[str]
    reason: str
    when: Callable[[DictConfig], bool] | None = None
    """With no condition, they never have an effect."""


class KeyTable(NamedTuple):
    used: list[str]
    """A key that is unused only under a condition needs no entry here."""
    unused: list[Unused]


def _under(prefix: str, names: str) -> list[str]:
    return [f"{prefix}.{name}" for name in names.split()]


def _needs(keys: list[str], switch: str, *values: object) -> Unused:
    """Keys that are read only if `switch` is on, or has one of these values."""

    def is_off(config: DictConfig) -> bool:
        value = OmegaConf.select(config, switch)
        return value not in values if values else not value

    wanted = f"={' or '.join(map(_as_override, values))}" if values else " set"
    return Unused(keys, f"that needs {switch}{wanted}", is_off)


def _as_override(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _model_keys(model: str) -> KeyTable:
    lora = _under(model, "lora_alpha target_modules target_parameters exclude_modules")
    used = _under(
        model,
        """path hf_config_path tokenizer_path use_shm trust_remote_code custom_chat_template external_lib use_liger
        override_config enable_gradient_checkpointing enable_activation_offload use_remove_padding lora_rank
        use_fused_kernels""",
    )
    unused = [
        Unused([f"{model}.lora"], f"that block is Megatron's. Use {model}.lora_rank, lora_alpha and target_modules"),
        Unused([f"{model}.tiled_mlp"], "verl's FSDP engine does not tile. To save memory, lower the token limits"),
        _needs([*lora, f"{model}.lora_adapter_path"], f"{model}.lora_rank"),
        Unused(lora, "the adapter brings its own", lambda c: OmegaConf.select(c, f"{model}.lora_adapter_path")),
        _needs([f"{model}.fused_kernel_options"], f"{model}.use_fused_kernels"),
        _needs([f"{model}.mtp"], f"{model}.mtp.enable"),
    ]
    return KeyTable(used, unused)


def _engine_keys(engine: str, model: str, *aliases: str) -> KeyTable:
    """`aliases` are sections whose keys of the same name the engine's keys follow."""
    entropy = "entropy_from_logits_with_chunking entropy_from_logits_chunk_size entropy_checkpointing"
    used = _under(
        engine,
        """param_offload optimizer_offload offload_policy reshard_after_forward fsdp_size forward_prefetch model_dtype
        full_determinism use_torch_compile use_no_sync_for_gradient_accumulation forward_only mixed_precision
        wrap_policy.transformer_layer_cls_to_wrap""",
    )
    entropy_keys: list[str] = []
    for section in (engine, *aliases):
        used += _under(section, "ulysses_sequence_parallel_size pad_to_length")
        entropy_keys += _under(section, entropy)
    unused = [
        Unused(_under(engine, "use_orig_params wrap_policy turbo_config"), "FSDP2 wraps each layer by itself"),
        Unused([f"{engine}.dtype"], f"use +{engine}.mixed_precision.param_dtype"),
        _needs(entropy_keys, f"{model}.use_fused_kernels", False),
        _needs([f"{engine}.seed"], f"{engine}.full_determinism"),
        _needs([f"{engine}.pad_to_length_bucket"], f"{engine}.pad_to_length"),
        _needs([f"{engine}.qat"], f"{engine}.qat.enable"),
    ]
    return KeyTable(used, unused)


def _optimizer_keys(optim: str) -> KeyTable:
    used = _under(
        optim,
        """optimizer optimizer_impl lr lr_warmup_steps weight_decay betas clip_grad grad_clip lr_scheduler_type
        zero_indexed_step warmup_style override_optimizer_config""",
    )

    def is_constant(config: DictConfig) -> bool:
        section = OmegaConf.select(config, optim)
        return (section.get("warmup_style") or section.get("lr_scheduler_type")) != "cosine"

    unused = [
        Unused([f"{optim}.total_training_steps"], "use trainer.total_training_steps"),
        Unused(_under(optim, "min_lr_ratio num_cycles"), f"that needs {optim}.lr_scheduler_type=cosine", is_constant),
        _needs([f"{optim}.lr_warmup_steps_ratio"], f"{optim}.lr_warmup_steps", -1, 0),
    ]
    return KeyTable(used, unused)


def _join(*tables: KeyTable) -> KeyTable:
    used = [key for table in tables for key in table.used]
    return KeyTable(used, [rule for table in tables for rule in table.unused])


_RUN = KeyTable(
    used=[
        "contextpilot",
        "contextpilot.serve.cache_megabytes",
        *_under("paths", "run_dir data_dir save_dir monitor_dir"),
        *_under("data", "train_files val_files train_max_samples train_batch_size custom_cls document_dir columns"),
        "data.apply_chat_template_kwargs",
        *_under("trainer", "total_epochs total_training_steps project_name experiment_name logger wandb_proxy device"),
        *_under("trainer", "nnodes n_gpus_per_node save_freq resume_mode default_local_dir default_hdfs_dir"),
    ],
    unused=[
        Unused(["recipe", "agent", "device"], "start the config file with the line `# @package _global_`"),
        Unused(
            _under("contextpilot", "policy serve batch filter evaluation"), "only `filter`, `eval` and `ask` read it"
        ),
        Unused(["data.use_shm"], "documents are read from data.document_dir"),
        _needs(["trainer.resume_from_path"], "trainer.resume_mode", "resume_path"),
    ],
)

_NO_CRITIC = "GRPO has no critic"
_GRADER = "the agent workers grade episodes. Use contextpilot.grader"
_CREDIT = "advantages come from the tree. Use contextpilot.rollout.credit"
_AGENT_LOOP = "ContextPilot runs its own agent loop. Use contextpilot.agent and contextpilot.limits"
_LOSS_MODE, _CORRECTION = f"{ACTOR}.policy_loss.loss_mode", "algorithm.rollout_correction"

_TRAINER = KeyTable(
    used=[
        "model_engine",
        *_under("data", "val_max_samples max_prompt_length max_response_length gen_batch_size shuffle seed"),
        "data.dataloader_num_workers",
        *_under(
            "trainer",
            """log_val_generations rollout_data_dir validation_data_dir checkpoint_callback_class val_before_train
            val_only test_freq del_local_ckpt_after_load max_actor_ckpt_to_keep remove_previous_ckpt_in_save use_v1
            v1.trainer_mode v1.sampler.custom_sampler""",
        ),
        "transfer_queue.backend",
        "ray_kwargs.ray_init",
    ],
    unused=[
        Unused(
            _under("data", "prompt_key reward_fn_key return_raw_input_ids return_raw_chat return_full_prompt"),
            "ContextPilot reads the task files itself. `contextpilot data check` shows how",
        ),
        Unused(
            _under("data", "filter_overlong_prompts filter_overlong_prompts_workers truncation"),
            "a question past data.max_prompt_length is refused by its row. Remove the row, or raise the limit",
        ),
        Unused(
            [
                *_under("data", "image_key video_key audio_key image_patch_size return_multi_modal_inputs"),
                "data.mm_processor_kwargs",
                f"{ACTOR}.freeze_vision_tower",
                f"{ROLLOUT}.limit_images",
            ],
            "tasks are text",
        ),
        Unused(_under("data", "tokenizer trust_remote_code"), "the tokenizer is read from the model's folder"),
        Unused(_under("data", "val_batch_size validation_shuffle"), "validation runs all data.val_max_samples at once"),
        Unused(["critic", "trainer.critic_warmup", "trainer.max_critic_ckpt_to_keep"], _NO_CRITIC),
        Unused(["reward", "reward_model", "custom_reward_function", "sandbox_fusion"], _GRADER),
        Unused(["distillation"], "to learn from another model's trials, use `contextpilot sft`"),
        Unused(["trainer.v1", "actor_rollout_ref.hybrid_engine"], "training is synchronous, on shared devices"),
        Unused(["trainer.balance_batch"], "rows are always balanced among the ranks"),
        Unused(["transfer_queue.enable"], "the queue is always on"),
        Unused(["skip"], "verl's synchronous trainer reads only skip.rollout_tq"),
        Unused(
            ["trainer.esi_redundant_time", "trainer.ray_wait_register_center_timeout", "ray_kwargs.timeline_json_file"],
            "verl's synchronous trainer does not read it",
        ),
        Unused(["actor_rollout_ref.nccl_timeout"], "to bound a weight sync, use contextpilot.training.sync_timeout"),
        _needs(["global_profiler", *(f"{role}.profiler" for role in (ACTOR, REF, ROLLOUT))], "global_profiler.steps"),
        _needs(["skip.rollout_tq"], "skip.rollout_tq.enable"),
        _needs(["trainer.v1.sampler.sampler_kwargs"], "trainer.v1.sampler.custom_sampler.path"),
        _needs(["transfer_queue.metrics"], "transfer_queue.metrics.enabled"),
        _needs(["transfer_queue.backend.MooncakeStore"], "transfer_queue.backend.storage_backend", "MooncakeStore"),
    ],
)

_UPDATE = KeyTable(
    used=[
        *_under(
            ACTOR,
            """strategy ppo_mini_batch_size use_dynamic_bsz clip_ratio_low clip_ratio_high clip_ratio_c policy_loss
            loss_agg_mode entropy_coeff calculate_entropy use_kl_loss ppo_epochs shuffle""",
        ),
        *_under(f"{ACTOR}.checkpoint", "save_contents load_contents async_save"),
        *_under(REF, "strategy log_prob_use_dynamic_bsz"),
        f"{_CORRECTION}.bypass_mode",
        *_under("algorithm.filter_groups", "enable max_num_gen_batches"),
    ],
    unused=[
        Unused(_under("algorithm", "gamma lam adv_estimator norm_adv_by_std_in_grpo use_pf_ppo pf_ppo"), _CREDIT),
        Unused(
            _under("algorithm", "use_kl_in_reward kl_penalty kl_ctrl"), f"use {ACTOR}.kl_loss_coef and kl_loss_type"
        ),
        Unused(["algorithm.filter_groups"], "dynamic sampling replaces each query whose advantages are all 0"),
        Unused([f"{_CORRECTION}.loss_type"], f"use {_LOSS_MODE}"),
        Unused([f"{ACTOR}.grad_clip"], f"use {ACTOR}.optim.clip_grad"),
        Unused([f"{ACTOR}.rollout_n", f"{REF}.rollout_n"], "use contextpilot.rollout.initial"),
        Unused([f"{ACTOR}.data_loader_seed"], "use data.seed"),
        Unused(_under(ACTOR, "use_fused_kernels use_remove_padding"), f"use the key of that name in {MODEL}"),
        Unused([f"{ACTOR}.use_torch_compile", f"{REF}.use_torch_compile"], "use the key of that name in fsdp_config"),
        Unused([f"{ACTOR}.fsdp_config.strategy", f"{REF}.fsdp_config.strategy"], f"{ACTOR}.strategy replaces it"),
        Unused([f"{ACTOR}.use_prefix_grouper"], "use contextpilot.scoring.packed"),
        Unused(_under(ACTOR, "calculate_sum_pi_squared checkpoint.strict"), "only verl's other back ends read it"),
        Unused(
            [
                f"{ACTOR}.ppo_micro_batch_size",
                f"{REF}.log_prob_micro_batch_size",
                f"{ROLLOUT}.log_prob_micro_batch_size",
            ],
            "use the key that ends in _per_gpu",
        ),
        Unused(
            [f"{ACTOR}.clip_ratio"],
            "use clip_ratio_low and clip_ratio_high, which replace it",
            lambda c: None not in (c.actor_rollout_ref.actor.clip_ratio_low, c.actor_rollout_ref.actor.clip_ratio_high),
        ),
        _needs([f"{ACTOR}.ppo_micro_batch_size_per_gpu"], f"{ACTOR}.use_dynamic_bsz", False),
        _needs([f"{ACTOR}.ppo_max_token_len_per_gpu"], f"{ACTOR}.use_dynamic_bsz", True),
        *(
            _needs([f"{role}.log_prob_{name}_per_gpu"], f"{role}.log_prob_use_dynamic_bsz", dynamic)
            for role in (REF, ROLLOUT)
            for name, dynamic in (("micro_batch_size", False), ("max_token_len", True))
        ),
        _needs(_under(ACTOR, "tau_pos tau_neg"), _LOSS_MODE, "sapo"),
        _needs(_under(f"{ACTOR}.policy_loss", "clip_cov_ratio clip_cov_lb clip_cov_ub"), _LOSS_MODE, "clip_cov"),
        _needs(_under(f"{ACTOR}.policy_loss", "kl_cov_ratio ppo_kl_coef"), _LOSS_MODE, "kl_cov"),
        _needs([f"{ACTOR}.policy_loss.dro_beta"], _LOSS_MODE, "dro"),
        _needs([f"{ACTOR}.loss_scale_factor"], f"{ACTOR}.loss_agg_mode", "seq-mean-token-sum-norm"),
        _needs([f"{ACTOR}.qat"], f"{ACTOR}.qat.enable"),
        _needs([f"{ACTOR}.checkpoint.save_lora_only"], f"{MODEL}.lora_rank"),
        _needs([REF, *_under(ACTOR, "kl_loss_coef kl_loss_type")], f"{ACTOR}.use_kl_loss", True),
        _needs(["contextpilot.training.kl_tokens"], f"{ACTOR}.use_kl_loss", True),
        Unused(
            [REF],
            "with LoRA, the reference is the actor without its adapter",
            lambda c: c.actor_rollout_ref.model.lora_rank,
        ),
        Unused(
            _under(f"{REF}.fsdp_config", "param_offload optimizer_offload offload_policy"),
            "verl always offloads the reference model",
            lambda c: c.trainer.device == "cuda",
        ),
        _needs(_under(_CORRECTION, "rollout_is_threshold rollout_is_batch_normalize"), f"{_CORRECTION}.rollout_is"),
        _needs([f"{_CORRECTION}.rollout_rs_threshold"], f"{_CORRECTION}.rollout_rs"),
        _needs(_under(_CORRECTION, "rollout_is rollout_rs"), f"{_CORRECTION}.bypass_mode", False),
    ],
)

_VLLM = _under(
    ROLLOUT,
    """dtype gpu_memory_utilization ignore_eos repetition_penalty enforce_eager cudagraph_capture_sizes load_format
    expert_parallel_size max_num_batched_tokens enable_chunked_prefill enable_prefix_caching enable_sleep_mode
    scheduling_policy disable_log_stats full_determinism quantization quantization_config_file prometheus mtp qat
    engine_kwargs.vllm checkpoint_engine.update_weights_bucket_megabytes""",
)
_ROLLOUTS = KeyTable(
    used=_under(
        ROLLOUT,
        """name mode n seed temperature top_k top_p max_model_len max_num_seqs logprobs_mode calculate_log_probs
        n_gpus_per_node tensor_model_parallel_size data_parallel_size pipeline_model_parallel_size free_cache_engine
        log_prob_use_dynamic_bsz val_kwargs router_config_path multi_turn.max_assistant_turns agent.num_workers
        agent.agent_loop_manager_class checkpoint_engine.custom_backend_module""",
    ),
    unused=[
        Unused(
            _under(ROLLOUT, "agent multi_turn") + _under("data", "tool_config_path function_tool_path"), _AGENT_LOOP
        ),
        Unused(_under(ROLLOUT, "prompt_length response_length"), "use contextpilot.limits.stop_tokens and turn_tokens"),
        Unused([f"{ROLLOUT}.do_sample"], f"training always samples. For validation, use {ROLLOUT}.val_kwargs"),
        Unused([f"{ROLLOUT}.trace"], "episodes are saved as trees. Use contextpilot.training.saved_trees"),
        Unused([f"{ROLLOUT}.over_sample_rate"], "to bound an episode, use contextpilot.limits.episode_tokens"),
        Unused(_under(ROLLOUT, "nnodes checkpoint_engine disaggregation"), "the servers share the trainer's devices"),
        Unused(_under(ROLLOUT, "engine_kwargs multi_stage_wake_up skip_tokenizer_init"), "it is another engine's"),
        Unused(
            _under(ROLLOUT, "enable_rollout_routing_replay moe_load_balance_metrics_interval"),
            "training rows do not carry the experts' routing",
        ),
        _needs(_under("contextpilot.rollout", "fork_tools late_forks"), "contextpilot.rollout.branching", "distinct"),
        _needs(_VLLM, f"{ROLLOUT}.name", "vllm"),
        _needs([f"{ROLLOUT}.engine_kwargs.embedded", "contextpilot.serve.precision"], f"{ROLLOUT}.name", "embedded"),
        _needs([f"{ROLLOUT}.prometheus"], f"{ROLLOUT}.prometheus.enable"),
        _needs(_under(f"{ROLLOUT}.val_kwargs", "temperature top_p top_k"), f"{ROLLOUT}.val_kwargs.do_sample", True),
        _needs(
            [f"{ROLLOUT}.layered_summon", *_under(MODEL, "lora.merge lora.fully_sharded_loras")], f"{MODEL}.lora_rank"
        ),
    ],
)

TRAIN_KEYS = _join(
    _RUN,
    _TRAINER,
    _UPDATE,
    _ROLLOUTS,
    _model_keys(MODEL),
    _optimizer_keys(f"{ACTOR}.optim"),
    _engine_keys(f"{ACTOR}.fsdp_config", MODEL, ACTOR),
    _engine_keys(f"{REF}.fsdp_config", MODEL, REF),
)

_WARM_START = KeyTable(
    used=[
        *_under("data", "use_dynamic_bsz pad_mode num_workers"),
        *_under("checkpoint", "save_contents load_contents async_save"),
        *_under("trainer", "max_ckpt_to_keep profile_interval"),
        "engine.strategy",
    ],
    unused=[
        Unused(
            _under(
                "data", "messages_key tools_key enable_thinking_key enable_thinking_default ignore_input_ids_mismatch"
            ),
            "ContextPilot renders the rows itself. Use contextpilot.agent and contextpilot.template",
        ),
        Unused(["contextpilot.serve.precision"], "the warm start's is engine.mixed_precision.param_dtype"),
        Unused(_under("data", "max_length truncation"), "rows are never cut. Use contextpilot.limits.segment_tokens"),
        Unused(["data.val_max_samples", "trainer.test_freq"], "`contextpilot train` validates the warm start"),
        Unused(
            ["data.balance_dp_token", "trainer.balance_batch", "trainer.seed"], "verl's SFT trainer does not read it"
        ),
        _needs(["data.micro_batch_size_per_gpu"], "data.use_dynamic_bsz", False),
        _needs(["data.max_token_len_per_gpu"], "data.use_dynamic_bsz", True),
        _needs(["checkpoint.save_lora_only"], "model.lora_rank"),
        Unused(["profiler"], "that needs trainer.profile_interval", lambda c: c.trainer.profile_interval == [-1, -1]),
    ],
)

SFT_KEYS = _join(_RUN, _WARM_START, _model_keys("model"), _optimizer_keys("optim"), _engine_keys("engine", "model"))
