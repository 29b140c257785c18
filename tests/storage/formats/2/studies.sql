BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('v3.2.0.a');
CREATE TABLE studies (
	study_id INTEGER NOT NULL, 
	study_name VARCHAR(512) NOT NULL, 
	PRIMARY KEY (study_id)
);
INSERT INTO "studies" VALUES(1,'measured');
INSERT INTO "studies" VALUES(2,'compiled');
INSERT INTO "studies" VALUES(3,'command');
INSERT INTO "studies" VALUES(4,'changing');
CREATE TABLE study_directions (
	study_direction_id INTEGER NOT NULL, 
	direction VARCHAR(8) NOT NULL, 
	study_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	PRIMARY KEY (study_direction_id), 
	UNIQUE (study_id, objective), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_directions" VALUES(1,'MAXIMIZE',1,0);
INSERT INTO "study_directions" VALUES(2,'MAXIMIZE',2,0);
INSERT INTO "study_directions" VALUES(3,'MAXIMIZE',3,0);
INSERT INTO "study_directions" VALUES(4,'MAXIMIZE',4,0);
CREATE TABLE study_system_attributes (
	study_system_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_system_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
CREATE TABLE study_user_attributes (
	study_user_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_user_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_user_attributes" VALUES(1,1,'tuner','{"format_version": 2, "id": "396e9cf77665", "name": "measured", "owner": "user@host", "definition": {"name": null, "model": "model", "device": {"name": "cpu", "count": null, "family": null, "backend": null, "architecture": null, "memory": null, "bandwidth": null, "flops": null, "flops_8bit": null, "cores": null, "dtypes": null, "tp_degrees": null, "max_allocation": null, "sources": null, "price": null}, "backend": {"name": "iree", "python": null}, "workload": {"requests": [{"input_tokens": 8, "output_tokens": 4, "weight": 1.0}], "max_context": null, "trace": null, "rate": null, "shared_prefix_tokens": 0}, "limits": {"memory": "1073741824B", "time_to_first_token": "2.0s", "time_per_output_token": null, "attainment": "95%", "perplexity_increase": "5%", "output_difference": "2%", "leave_room_for_server": true}, "quality": {"text": null, "tokens": 16, "reference_perplexity": null}, "space": {"dtype": ["fp32", "int8"], "batch_size": [1, 2], "flags": {"--iree-opt-level": [null, "O3"]}}, "rules": [], "baseline": {}, "budget": {"trials": null, "time": null}, "timeouts": {"compile": null, "run": null, "start": null}, "sampler": "grid", "confirmation": {"rounds": 2}, "seed": 0}, "folder": "/studies", "model": {"location": "/studies/model", "config": {"transformers_version": "5.27.1", "architectures": null, "output_hidden_states": false, "return_dict": true, "dtype": null, "chunk_size_feed_forward": 0, "is_encoder_decoder": false, "id2label": {"0": "LABEL_0", "1": "LABEL_1"}, "label2id": {"LABEL_0": 0, "LABEL_1": 1}, "problem_type": null, "vocab_size": 259, "hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 3, "hidden_act": "silu", "max_position_embeddings": 512, "initializer_range": 0.02, "rms_norm_eps": 1e-05, "use_cache": true, "pad_token_id": null, "bos_token_id": null, "eos_token_id": null, "pretraining_tp": 1, "tie_word_embeddings": true, "rope_parameters": {"rope_theta": 10000.0, "rope_type": "default"}, "attention_bias": false, "attention_dropout": 0.0, "mlp_bias": false, "head_dim": 16, "_name_or_path": "", "model_type": "llama", "output_attentions": false}, "revision": null, "fingerprint": "22fa28cf3f6a1ed873a69c3c59d8ae4e33cb1326b1b0e9b2c769b9f098a49732", "weight_bytes": 693264, "files": ["config.json", "model.safetensors", "tokenizer.json"], "stored": {}}, "backend": "iree", "unit": "tokens/s", "toolchain": {"versions": {"iree-base-compiler": "3.14.0", "iree-base-runtime": "3.14.0"}, "target": "x86_64 AMD EPYC (4e7f2d91)", "devices": ["0"], "missing": null, "device_name": "", "target_details": {}, "options": []}, "machine": {"cores": 2, "threads": 2, "memory_bytes": 22746182860, "has_avx512": true, "accelerator": "", "has_avx2": false, "has_vnni": false}, "ray_address": null, "space": {"dtype": ["fp32", "int8"], "batch_size": [1, 2], "flags": {"--iree-opt-level": [null, "O3"]}}, "baseline": {"dtype": "fp16", "kv_dtype": "fp16", "batch_size": 1, "tp_degree": 1, "block_seq_stride": 32, "weight_layout": "rows", "panel_width": 16, "tile_rows": 6, "attention": "fused", "num_cores": 2, "worker_spin_us": 0, "projections": "separate", "layers": "unrolled", "prefill_chunk": 0, "prefill_logits": "last", "sampling": "host", "allocator": "default", "--iree-opt-level": null}, "baseline_trial": 0, "memory_limit": 1073741824, "serving_bytes": 48343276, "quality_windows": [[51, 71, 68, 220, 69, 68, 81, 81, 88, 220, 83, 78, 220, 83, 71, 68]], "traffic": null, "may_quote_prompts": true, "keeps_last_verdicts": true, "stated_limits": [], "compile_only": false, "screening": true, "origin": null, "changes": [], "updates": [], "kept_builds": {}, "confirmation": {"trials": 8, "winner": 3, "throughput": 20.0, "gain": {"ratio": 2.0, "low": 2.0, "high": 2.0, "rounds": 2}, "gain_at_batch": {"ratio": 1.0, "low": 1.0, "high": 1.0, "rounds": 2}, "challenger": null, "notes": [], "runs": [[3, 1], [4, 1], [4, 2], [3, 2], [3, 3], [0, 1], [0, 2], [0, 3], [0, 4], [3, 4]]}, "ending": "no untried config is left that could fit", "failure": null}');
INSERT INTO "study_user_attributes" VALUES(2,2,'tuner','{"format_version": 2, "id": "95cc10b2adfd", "name": "compiled", "owner": "user@host", "definition": {"name": null, "model": "model", "device": {"name": "cpu", "count": null, "family": null, "backend": null, "architecture": null, "memory": null, "bandwidth": null, "flops": null, "flops_8bit": null, "cores": null, "dtypes": null, "tp_degrees": null, "max_allocation": null, "sources": null, "price": null}, "backend": {"name": "iree", "python": null}, "workload": {"requests": [{"input_tokens": 8, "output_tokens": 4, "weight": 1.0}], "max_context": null, "trace": null, "rate": null, "shared_prefix_tokens": 0}, "limits": {"memory": null, "time_to_first_token": null, "time_per_output_token": null, "attainment": "95%", "perplexity_increase": "5%", "output_difference": "2%", "leave_room_for_server": true}, "quality": {"text": null, "tokens": 16, "reference_perplexity": null}, "space": {"dtype": ["fp32", "nf4"]}, "rules": [], "baseline": {}, "budget": {"trials": null, "time": null}, "timeouts": {"compile": null, "run": null, "start": null}, "sampler": "grid", "confirmation": {"rounds": 0}, "seed": 0}, "folder": "/studies", "model": {"location": "/studies/model", "config": {"transformers_version": "5.27.1", "architectures": null, "output_hidden_states": false, "return_dict": true, "dtype": null, "chunk_size_feed_forward": 0, "is_encoder_decoder": false, "id2label": {"0": "LABEL_0", "1": "LABEL_1"}, "label2id": {"LABEL_0": 0, "LABEL_1": 1}, "problem_type": null, "vocab_size": 259, "hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 3, "hidden_act": "silu", "max_position_embeddings": 512, "initializer_range": 0.02, "rms_norm_eps": 1e-05, "use_cache": true, "pad_token_id": null, "bos_token_id": null, "eos_token_id": null, "pretraining_tp": 1, "tie_word_embeddings": true, "rope_parameters": {"rope_theta": 10000.0, "rope_type": "default"}, "attention_bias": false, "attention_dropout": 0.0, "mlp_bias": false, "head_dim": 16, "_name_or_path": "", "model_type": "llama", "output_attentions": false}, "revision": null, "fingerprint": "22fa28cf3f6a1ed873a69c3c59d8ae4e33cb1326b1b0e9b2c769b9f098a49732", "weight_bytes": 693264, "files": ["config.json", "model.safetensors", "tokenizer.json"], "stored": {}}, "backend": "iree", "unit": "tokens/s", "toolchain": {"versions": {"iree-base-compiler": "3.14.0", "iree-base-runtime": "3.14.0"}, "target": "x86_64 AMD EPYC (4e7f2d91)", "devices": ["0"], "missing": null, "device_name": "", "target_details": {}, "options": []}, "machine": {"cores": 2, "threads": 2, "memory_bytes": 22746182860, "has_avx512": true, "accelerator": "", "has_avx2": false, "has_vnni": false}, "ray_address": null, "space": {"dtype": ["fp32", "nf4"]}, "baseline": {"dtype": "fp16", "kv_dtype": "fp16", "batch_size": 1, "tp_degree": 1, "block_seq_stride": 32, "weight_layout": "rows", "panel_width": 16, "tile_rows": 6, "attention": "fused", "num_cores": 2, "worker_spin_us": 0, "projections": "separate", "layers": "unrolled", "prefill_chunk": 0, "prefill_logits": "last", "sampling": "host", "allocator": "default"}, "baseline_trial": 0, "memory_limit": 22746182860, "serving_bytes": 48343276, "quality_windows": [[51, 71, 68, 220, 69, 68, 81, 81, 88, 220, 83, 78, 220, 83, 71, 68]], "traffic": null, "may_quote_prompts": true, "keeps_last_verdicts": true, "stated_limits": [], "compile_only": true, "screening": true, "origin": null, "changes": [], "updates": [], "kept_builds": {}, "confirmation": null, "ending": "no untried config is left that could fit", "failure": null}');
INSERT INTO "study_user_attributes" VALUES(3,3,'tuner','{"format_version": 2, "id": "662aabd1e3c4", "name": "command", "owner": "user@host", "definition": {"name": null, "model": null, "device": {"name": "cpu", "count": null, "family": null, "backend": null, "architecture": null, "memory": null, "bandwidth": null, "flops": null, "flops_8bit": null, "cores": null, "dtypes": null, "tp_degrees": null, "max_allocation": null, "sources": null, "price": null}, "backend": {"name": "command", "python": null, "run": ["echo", "{tile}"]}, "workload": {"requests": [{"input_tokens": 128, "output_tokens": 64, "weight": 1.0}], "max_context": null, "trace": null, "rate": null, "shared_prefix_tokens": 0}, "limits": {"memory": null, "time_to_first_token": null, "time_per_output_token": null, "attainment": "95%", "perplexity_increase": "5%", "output_difference": "2%", "leave_room_for_server": true}, "quality": {"text": null, "tokens": 1024, "reference_perplexity": null}, "space": {"tile": [1, 2, 4]}, "rules": [], "baseline": {}, "budget": {"trials": null, "time": null}, "timeouts": {"compile": null, "run": null, "start": null}, "sampler": "grid", "confirmation": {"rounds": 0}, "seed": 0}, "folder": "/studies", "model": null, "backend": "command", "unit": "units/s", "toolchain": {"versions": {}, "target": "x86_64", "devices": ["0"], "missing": null, "device_name": "", "target_details": {}, "options": []}, "machine": {"cores": 2, "threads": 2, "memory_bytes": 22746182860, "has_avx512": true, "accelerator": "", "has_avx2": false, "has_vnni": false}, "ray_address": null, "space": {"tile": [1, 2, 4]}, "baseline": {"tile": 1}, "baseline_trial": 0, "memory_limit": 22746182860, "serving_bytes": 0, "quality_windows": [], "traffic": null, "may_quote_prompts": true, "keeps_last_verdicts": true, "stated_limits": [], "compile_only": false, "screening": true, "origin": null, "changes": [], "updates": [], "kept_builds": {}, "confirmation": null, "ending": "no untried config is left that could fit", "failure": null}');
INSERT INTO "study_user_attributes" VALUES(4,4,'tuner','{"format_version": 2, "id": "504fd9729721", "name": "changing", "owner": "user@host", "definition": {"name": "changing", "model": null, "device": {"name": "cpu", "count": null, "family": null, "backend": null, "architecture": null, "memory": null, "bandwidth": null, "flops": null, "flops_8bit": null, "cores": null, "dtypes": null, "tp_degrees": null, "max_allocation": null, "sources": null, "price": null}, "backend": {"name": "command", "python": null, "run": ["echo", "{config}"]}, "workload": {"requests": [{"input_tokens": 128, "output_tokens": 64, "weight": 1.0}], "max_context": null, "trace": null, "rate": null, "shared_prefix_tokens": 0}, "limits": {"memory": "471859200B", "time_to_first_token": null, "time_per_output_token": null, "attainment": "95%", "perplexity_increase": "5%", "output_difference": "2%", "leave_room_for_server": true}, "quality": {"text": null, "tokens": 1024, "reference_perplexity": null}, "space": {"x": [1, 2, 3, 5]}, "rules": [], "baseline": {}, "budget": {"trials": null, "time": null}, "timeouts": {"compile": null, "run": null, "start": null}, "sampler": "grid", "confirmation": {"rounds": 2}, "seed": 0}, "folder": "/studies", "model": null, "backend": "command", "unit": "units/s", "toolchain": {"versions": {}, "target": "x86_64 AMD EPYC", "devices": ["0"], "missing": null, "device_name": "", "target_details": {}, "options": []}, "machine": {"cores": 2, "threads": 2, "memory_bytes": 22746179174, "has_avx512": true, "accelerator": "", "has_avx2": true, "has_vnni": true}, "ray_address": null, "space": {"x": [1, 2, 3, 5]}, "baseline": {"x": 1}, "baseline_trial": 0, "memory_limit": 471859200, "serving_bytes": 0, "quality_windows": [], "traffic": null, "may_quote_prompts": false, "keeps_last_verdicts": false, "stated_limits": ["memory"], "compile_only": false, "screening": true, "origin": null, "changes": [], "updates": [{"trials": 4, "what": ["limits.memory was not set and is 450 MiB", "space.x gains 5 and loses 4"], "earlier_terms": {"0": {"run_settings": "{\"x\": 1}", "timeouts": {"compile": null, "run": null, "start": null}, "latencies": [], "attainment": null}, "1": {"run_settings": "{\"x\": 2}", "timeouts": {"compile": null, "run": null, "start": null}, "latencies": [], "attainment": null}, "2": {"run_settings": "{\"x\": 3}", "timeouts": {"compile": null, "run": null, "start": null}, "latencies": [], "attainment": null}, "3": {"run_settings": "{\"x\": 4}", "timeouts": {"compile": null, "run": null, "start": null}, "latencies": [], "attainment": null}}, "excluded": {"3": "x=4 is outside the space"}, "refused": {}}], "kept_builds": {}, "confirmation": {"trials": 5, "winner": 1, "throughput": 20.0, "gain": {"ratio": 2.0, "low": 2.0, "high": 2.0, "rounds": 2}, "gain_at_batch": {"ratio": 2.0, "low": 2.0, "high": 2.0, "rounds": 2}, "challenger": null, "notes": [], "runs": [[1, 1], [0, 4], [0, 5], [1, 2]]}, "ending": "no untried config is left that could fit", "failure": null}');
CREATE TABLE trial_heartbeats (
	trial_heartbeat_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	heartbeat DATETIME NOT NULL, 
	PRIMARY KEY (trial_heartbeat_id), 
	UNIQUE (trial_id), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_intermediate_values (
	trial_intermediate_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	intermediate_value FLOAT, 
	intermediate_value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_intermediate_value_id), 
	UNIQUE (trial_id, step), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_params (
	param_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	param_name VARCHAR(512), 
	param_value FLOAT, 
	distribution_json TEXT, 
	PRIMARY KEY (param_id), 
	UNIQUE (trial_id, param_name), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_params" VALUES(1,1,'batch_size',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [1, 2]}}');
INSERT INTO "trial_params" VALUES(2,1,'--iree-opt-level',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [null, "O3"]}}');
INSERT INTO "trial_params" VALUES(3,2,'dtype',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["fp32", "int8"]}}');
INSERT INTO "trial_params" VALUES(4,2,'batch_size',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [1, 2]}}');
INSERT INTO "trial_params" VALUES(5,2,'--iree-opt-level',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [null, "O3"]}}');
INSERT INTO "trial_params" VALUES(6,3,'dtype',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["fp32", "int8"]}}');
INSERT INTO "trial_params" VALUES(7,3,'batch_size',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [1, 2]}}');
INSERT INTO "trial_params" VALUES(8,3,'--iree-opt-level',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [null, "O3"]}}');
INSERT INTO "trial_params" VALUES(9,4,'dtype',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["fp32", "int8"]}}');
INSERT INTO "trial_params" VALUES(10,4,'batch_size',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [1, 2]}}');
INSERT INTO "trial_params" VALUES(11,4,'--iree-opt-level',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [null, "O3"]}}');
INSERT INTO "trial_params" VALUES(12,5,'dtype',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["fp32", "int8"]}}');
INSERT INTO "trial_params" VALUES(13,5,'batch_size',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [1, 2]}}');
INSERT INTO "trial_params" VALUES(14,5,'--iree-opt-level',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [null, "O3"]}}');
INSERT INTO "trial_params" VALUES(15,6,'dtype',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["fp32", "int8"]}}');
INSERT INTO "trial_params" VALUES(16,6,'batch_size',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [1, 2]}}');
INSERT INTO "trial_params" VALUES(17,6,'--iree-opt-level',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [null, "O3"]}}');
INSERT INTO "trial_params" VALUES(18,7,'dtype',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["fp32", "int8"]}}');
INSERT INTO "trial_params" VALUES(19,7,'batch_size',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [1, 2]}}');
INSERT INTO "trial_params" VALUES(20,7,'--iree-opt-level',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [null, "O3"]}}');
INSERT INTO "trial_params" VALUES(21,8,'dtype',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["fp32", "int8"]}}');
INSERT INTO "trial_params" VALUES(22,8,'batch_size',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [1, 2]}}');
INSERT INTO "trial_params" VALUES(23,8,'--iree-opt-level',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [null, "O3"]}}');
INSERT INTO "trial_params" VALUES(24,10,'dtype',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["fp32", "nf4"]}}');
INSERT INTO "trial_params" VALUES(25,11,'dtype',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": ["fp32", "nf4"]}}');
INSERT INTO "trial_params" VALUES(26,12,'tile',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [1, 2, 4]}}');
INSERT INTO "trial_params" VALUES(27,13,'tile',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [1, 2, 4]}}');
INSERT INTO "trial_params" VALUES(28,14,'tile',2.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [1, 2, 4]}}');
INSERT INTO "trial_params" VALUES(33,15,'x',0.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [1, 2, 3, 5]}}');
INSERT INTO "trial_params" VALUES(34,16,'x',1.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [1, 2, 3, 5]}}');
INSERT INTO "trial_params" VALUES(35,17,'x',2.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [1, 2, 3, 5]}}');
INSERT INTO "trial_params" VALUES(36,19,'x',3.0,'{"name": "CategoricalDistribution", "attributes": {"choices": [1, 2, 3, 5]}}');
CREATE TABLE trial_system_attributes (
	trial_system_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_system_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_system_attributes" VALUES(22,1,'constraints:memory','-0.7596643157303333');
INSERT INTO "trial_system_attributes" VALUES(23,1,'constraints:time_to_first_token','-0.75');
INSERT INTO "trial_system_attributes" VALUES(24,1,'constraints:perplexity_increase','-1.0');
INSERT INTO "trial_system_attributes" VALUES(25,2,'constraints:memory','-0.7596643157303333');
INSERT INTO "trial_system_attributes" VALUES(26,2,'constraints:time_to_first_token','-0.75');
INSERT INTO "trial_system_attributes" VALUES(27,2,'constraints:perplexity_increase','-1.0');
INSERT INTO "trial_system_attributes" VALUES(28,3,'constraints:memory','-0.7596643157303333');
INSERT INTO "trial_system_attributes" VALUES(29,3,'constraints:time_to_first_token','-0.75');
INSERT INTO "trial_system_attributes" VALUES(30,3,'constraints:perplexity_increase','-1.0');
INSERT INTO "trial_system_attributes" VALUES(31,4,'constraints:memory','-0.7596643157303333');
INSERT INTO "trial_system_attributes" VALUES(32,4,'constraints:time_to_first_token','-0.75');
INSERT INTO "trial_system_attributes" VALUES(33,4,'constraints:perplexity_increase','-1.0');
INSERT INTO "trial_system_attributes" VALUES(34,5,'constraints:memory','-0.7596643157303333');
INSERT INTO "trial_system_attributes" VALUES(35,5,'constraints:time_to_first_token','-0.75');
INSERT INTO "trial_system_attributes" VALUES(36,5,'constraints:perplexity_increase','-1.0');
INSERT INTO "trial_system_attributes" VALUES(37,6,'constraints:failure','1.0');
INSERT INTO "trial_system_attributes" VALUES(38,7,'constraints:failure','1.0');
INSERT INTO "trial_system_attributes" VALUES(39,8,'constraints:failure','1.0');
INSERT INTO "trial_system_attributes" VALUES(40,12,'constraints:memory','-0.9907802024941603');
INSERT INTO "trial_system_attributes" VALUES(41,13,'constraints:memory','-0.9907802024941603');
INSERT INTO "trial_system_attributes" VALUES(42,14,'constraints:memory','-0.9907802024941603');
INSERT INTO "trial_system_attributes" VALUES(53,17,'constraints:failure','1.0');
INSERT INTO "trial_system_attributes" VALUES(54,18,'constraints:legal','1.0');
INSERT INTO "trial_system_attributes" VALUES(55,19,'constraints:memory','0.111111111111');
INSERT INTO "trial_system_attributes" VALUES(57,15,'constraints:memory','-0.777777777778');
INSERT INTO "trial_system_attributes" VALUES(58,16,'constraints:memory','-0.555555555556');
CREATE TABLE trial_user_attributes (
	trial_user_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_user_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_user_attributes" VALUES(1,1,'tuner','{"config": {"dtype": "fp16", "kv_dtype": "fp16", "batch_size": 1, "tp_degree": 1, "block_seq_stride": 32, "weight_layout": "rows", "panel_width": 16, "tile_rows": 6, "attention": "fused", "num_cores": 2, "worker_spin_us": 0, "projections": "separate", "layers": "unrolled", "prefill_chunk": 0, "prefill_logits": "last", "sampling": "host", "allocator": "default", "--iree-opt-level": null}, "measurements": [{"predicted_bytes": 43522508, "build": {"artifacts": {"module": "module-166a06f5fde809007c8c3a06", "weights": "weights-71004d547213adfc3e3c571a"}, "seconds": 0.0, "cached": true, "binary": "binary-8dc1be7772c9321052519268"}, "scores": {"seconds": 0.0, "figures": {"perplexity_increase": 0.0}}, "run": {"report": {"throughput": 10.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}, {"purpose": "comparing", "build": {"artifacts": {"module": "module-166a06f5fde809007c8c3a06", "weights": "weights-71004d547213adfc3e3c571a"}, "seconds": 0.0, "cached": true}, "run": {"report": {"throughput": 10.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}, {"purpose": "comparing", "changes": {"batch_size": 2}, "build": {"artifacts": {"module": "module-302d303065c4b70fcca32dd9", "weights": "weights-71004d547213adfc3e3c571a"}, "seconds": 0.0, "cached": true}, "run": {"report": {"throughput": 20.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}, {"purpose": "comparing", "changes": {"batch_size": 2}, "build": {"artifacts": {"module": "module-302d303065c4b70fcca32dd9", "weights": "weights-71004d547213adfc3e3c571a"}, "seconds": 0.0, "cached": true}, "run": {"report": {"throughput": 20.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}, {"purpose": "comparing", "build": {"artifacts": {"module": "module-166a06f5fde809007c8c3a06", "weights": "weights-71004d547213adfc3e3c571a"}, "seconds": 0.0, "cached": true}, "run": {"report": {"throughput": 10.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}], "last_verdict": {"outcome": "ok", "constraints": {"memory": -0.7596643157303333, "time_to_first_token": -0.75, "perplexity_increase": -1.0}, "measurement": 0, "figures": {"objective": 10.0, "perplexity_increase": 0.0}}}');
INSERT INTO "trial_user_attributes" VALUES(2,2,'tuner','{"config": {"dtype": "fp32", "kv_dtype": "fp32", "batch_size": 1, "tp_degree": 1, "block_seq_stride": 32, "weight_layout": "rows", "panel_width": 16, "tile_rows": 6, "attention": "fused", "num_cores": 2, "worker_spin_us": 0, "projections": "separate", "layers": "unrolled", "prefill_chunk": 0, "prefill_logits": "last", "sampling": "host", "allocator": "default", "--iree-opt-level": null}, "measurements": [{"predicted_bytes": 188357437, "build": {"artifacts": {"module": "module-7a97e33444a72a19db6fa1b3", "weights": "weights-46c01e13a27cacb2b2ba5081"}, "seconds": 0.0, "cached": true, "binary": "binary-eed1d40ea29cb49b7e5d4b2a"}, "scores": {"seconds": 0.0, "figures": {"perplexity_increase": 0.0}}, "run": {"report": {"throughput": 10.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}], "last_verdict": {"outcome": "ok", "constraints": {"memory": -0.7596643157303333, "time_to_first_token": -0.75, "perplexity_increase": -1.0}, "measurement": 0, "figures": {"objective": 10.0, "perplexity_increase": 0.0}}}');
INSERT INTO "trial_user_attributes" VALUES(3,3,'tuner','{"config": {"dtype": "fp32", "kv_dtype": "fp32", "batch_size": 1, "tp_degree": 1, "block_seq_stride": 32, "weight_layout": "rows", "panel_width": 16, "tile_rows": 6, "attention": "fused", "num_cores": 2, "worker_spin_us": 0, "projections": "separate", "layers": "unrolled", "prefill_chunk": 0, "prefill_logits": "last", "sampling": "host", "allocator": "default", "--iree-opt-level": "O3"}, "measurements": [{"predicted_bytes": 202756995, "build": {"artifacts": {"module": "module-06172e9212c9196d55025c68", "weights": "weights-46c01e13a27cacb2b2ba5081"}, "seconds": 0.0, "cached": true, "binary": "binary-03e1793b9041dc5beaa2df23"}, "scores": {"seconds": 0.0, "figures": {"perplexity_increase": 0.0}}, "run": {"report": {"throughput": 10.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}], "last_verdict": {"outcome": "ok", "constraints": {"memory": -0.7596643157303333, "time_to_first_token": -0.75, "perplexity_increase": -1.0}, "measurement": 0, "figures": {"objective": 10.0, "perplexity_increase": 0.0}}}');
INSERT INTO "trial_user_attributes" VALUES(4,4,'tuner','{"config": {"dtype": "fp32", "kv_dtype": "fp32", "batch_size": 2, "tp_degree": 1, "block_seq_stride": 32, "weight_layout": "rows", "panel_width": 16, "tile_rows": 6, "attention": "fused", "num_cores": 2, "worker_spin_us": 0, "projections": "separate", "layers": "unrolled", "prefill_chunk": 0, "prefill_logits": "last", "sampling": "host", "allocator": "default", "--iree-opt-level": null}, "measurements": [{"predicted_bytes": 201120153, "build": {"artifacts": {"module": "module-8ac99523f7c1db9ccdf8fd90", "weights": "weights-46c01e13a27cacb2b2ba5081"}, "seconds": 0.0, "cached": true, "binary": "binary-c103474c792982294df22df2"}, "scores": {"seconds": 0.0, "figures": {"perplexity_increase": 0.0}}, "run": {"report": {"throughput": 20.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}, {"purpose": "choosing", "build": {"artifacts": {"module": "module-8ac99523f7c1db9ccdf8fd90", "weights": "weights-46c01e13a27cacb2b2ba5081"}, "seconds": 0.0, "cached": true}, "run": {"report": {"throughput": 20.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}, {"purpose": "choosing", "build": {"artifacts": {"module": "module-8ac99523f7c1db9ccdf8fd90", "weights": "weights-46c01e13a27cacb2b2ba5081"}, "seconds": 0.0, "cached": true}, "run": {"report": {"throughput": 20.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}, {"purpose": "comparing", "build": {"artifacts": {"module": "module-8ac99523f7c1db9ccdf8fd90", "weights": "weights-46c01e13a27cacb2b2ba5081"}, "seconds": 0.0, "cached": true}, "run": {"report": {"throughput": 20.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}, {"purpose": "comparing", "build": {"artifacts": {"module": "module-8ac99523f7c1db9ccdf8fd90", "weights": "weights-46c01e13a27cacb2b2ba5081"}, "seconds": 0.0, "cached": true}, "run": {"report": {"throughput": 20.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}], "last_verdict": {"outcome": "ok", "constraints": {"memory": -0.7596643157303333, "time_to_first_token": -0.75, "perplexity_increase": -1.0}, "measurement": 0, "figures": {"objective": 20.0, "perplexity_increase": 0.0}}}');
INSERT INTO "trial_user_attributes" VALUES(5,5,'tuner','{"config": {"dtype": "fp32", "kv_dtype": "fp32", "batch_size": 2, "tp_degree": 1, "block_seq_stride": 32, "weight_layout": "rows", "panel_width": 16, "tile_rows": 6, "attention": "fused", "num_cores": 2, "worker_spin_us": 0, "projections": "separate", "layers": "unrolled", "prefill_chunk": 0, "prefill_logits": "last", "sampling": "host", "allocator": "default", "--iree-opt-level": "O3"}, "measurements": [{"predicted_bytes": 206233387, "build": {"artifacts": {"module": "module-1f7db0a1d334f90b69971a18", "weights": "weights-46c01e13a27cacb2b2ba5081"}, "seconds": 0.0, "cached": true, "binary": "binary-b3d3c7b70db75d7116cd39f5"}, "scores": {"seconds": 0.0, "figures": {"perplexity_increase": 0.0}}, "run": {"report": {"throughput": 20.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}, {"purpose": "choosing", "build": {"artifacts": {"module": "module-1f7db0a1d334f90b69971a18", "weights": "weights-46c01e13a27cacb2b2ba5081"}, "seconds": 0.0, "cached": true}, "run": {"report": {"throughput": 20.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}, {"purpose": "choosing", "build": {"artifacts": {"module": "module-1f7db0a1d334f90b69971a18", "weights": "weights-46c01e13a27cacb2b2ba5081"}, "seconds": 0.0, "cached": true}, "run": {"report": {"throughput": 20.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}], "last_verdict": {"outcome": "ok", "constraints": {"memory": -0.7596643157303333, "time_to_first_token": -0.75, "perplexity_increase": -1.0}, "measurement": 0, "figures": {"objective": 20.0, "perplexity_increase": 0.0}}}');
INSERT INTO "trial_user_attributes" VALUES(6,6,'tuner','{"config": {"dtype": "int8", "kv_dtype": "fp16", "batch_size": 1, "tp_degree": 1, "block_seq_stride": 32, "weight_layout": "panels", "panel_width": 16, "tile_rows": 6, "attention": "paged", "num_cores": 2, "worker_spin_us": 0, "projections": "fused", "layers": "unrolled", "prefill_chunk": 0, "prefill_logits": "last", "sampling": "host", "allocator": "default", "--iree-opt-level": null}, "measurements": [{"predicted_bytes": 191617617, "build": {"artifacts": {"module": "module-a89b33097da726cb2703392c", "weights": "weights-68438b124830660a35ce1e0e"}, "seconds": 0.0, "cached": true, "failed_artifact": "module-a89b33097da726cb2703392c"}, "failure": {"kind": "compile_error", "evidence": "no such kernel", "advice": "try another dtype"}}], "last_verdict": {"outcome": "compile_error", "reason": "no such kernel", "constraints": {"failure": 1.0}, "measurement": 0}}');
INSERT INTO "trial_user_attributes" VALUES(7,7,'tuner','{"config": {"dtype": "int8", "kv_dtype": "fp16", "batch_size": 1, "tp_degree": 1, "block_seq_stride": 32, "weight_layout": "panels", "panel_width": 16, "tile_rows": 6, "attention": "paged", "num_cores": 2, "worker_spin_us": 0, "projections": "fused", "layers": "unrolled", "prefill_chunk": 0, "prefill_logits": "last", "sampling": "host", "allocator": "default", "--iree-opt-level": "O3"}, "measurements": [{"predicted_bytes": 191189294, "build": {"artifacts": {"module": "module-04a8a08f9c4f12e2baba5cbc", "weights": "weights-68438b124830660a35ce1e0e"}, "seconds": 0.0, "cached": true, "failed_artifact": "module-04a8a08f9c4f12e2baba5cbc"}, "failure": {"kind": "compile_error", "evidence": "no such kernel", "advice": "try another dtype"}}], "last_verdict": {"outcome": "compile_error", "reason": "no such kernel", "constraints": {"failure": 1.0}, "measurement": 0}}');
INSERT INTO "trial_user_attributes" VALUES(8,8,'tuner','{"config": {"dtype": "int8", "kv_dtype": "fp16", "batch_size": 2, "tp_degree": 1, "block_seq_stride": 32, "weight_layout": "panels", "panel_width": 16, "tile_rows": 6, "attention": "paged", "num_cores": 2, "worker_spin_us": 0, "projections": "fused", "layers": "unrolled", "prefill_chunk": 0, "prefill_logits": "last", "sampling": "host", "allocator": "default", "--iree-opt-level": "O3"}, "measurements": [{"predicted_bytes": 190616657, "refusal": {"reason": "the same build failed in trial 6", "constraints": {"failure": 1.0}}}], "last_verdict": {"outcome": "screened", "reason": "the same build failed in trial 6", "constraints": {"failure": 1.0}, "measurement": 0}}');
INSERT INTO "trial_user_attributes" VALUES(9,9,'tuner','{"config": {"dtype": "fp16", "kv_dtype": "fp16", "batch_size": 1, "tp_degree": 1, "block_seq_stride": 32, "weight_layout": "rows", "panel_width": 16, "tile_rows": 6, "attention": "fused", "num_cores": 2, "worker_spin_us": 0, "projections": "separate", "layers": "unrolled", "prefill_chunk": 0, "prefill_logits": "last", "sampling": "host", "allocator": "default"}, "measurements": [{"purpose": "compile", "predicted_bytes": 207474014, "build": {"artifacts": {"module": "module-166a06f5fde809007c8c3a06"}, "seconds": 0.0, "cached": true}}], "last_verdict": {"outcome": "compiled", "measurement": 0}}');
INSERT INTO "trial_user_attributes" VALUES(10,10,'tuner','{"config": {"dtype": "fp32", "kv_dtype": "fp32", "batch_size": 1, "tp_degree": 1, "block_seq_stride": 32, "weight_layout": "rows", "panel_width": 16, "tile_rows": 6, "attention": "fused", "num_cores": 2, "worker_spin_us": 0, "projections": "separate", "layers": "unrolled", "prefill_chunk": 0, "prefill_logits": "last", "sampling": "host", "allocator": "default"}, "measurements": [{"purpose": "compile", "predicted_bytes": 209226969, "build": {"artifacts": {"module": "module-7a97e33444a72a19db6fa1b3"}, "seconds": 0.0, "cached": true}}], "last_verdict": {"outcome": "compiled", "measurement": 0}}');
INSERT INTO "trial_user_attributes" VALUES(11,11,'tuner','{"config": {"dtype": "nf4", "kv_dtype": "fp16", "batch_size": 1, "tp_degree": 1, "block_seq_stride": 32, "weight_layout": "panels", "panel_width": 16, "tile_rows": 6, "attention": "paged", "num_cores": 2, "worker_spin_us": 0, "projections": "fused", "layers": "unrolled", "prefill_chunk": 0, "prefill_logits": "last", "sampling": "host", "allocator": "default"}, "measurements": [{"purpose": "compile", "predicted_bytes": 191583156, "build": {"artifacts": {"module": "module-e6916d6854b5ee33b06a8c0d"}, "seconds": 0.0, "cached": true}}], "last_verdict": {"outcome": "compiled", "measurement": 0}}');
INSERT INTO "trial_user_attributes" VALUES(12,12,'tuner','{"config": {"tile": 1}, "measurements": [{"build": {"seconds": 0.0, "cached": true, "binary": "binary-f656cbd18fffa835767545ab"}, "run": {"report": {"throughput": 10.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}], "last_verdict": {"outcome": "ok", "constraints": {"memory": -0.9907802024941603}, "measurement": 0, "figures": {"objective": 10.0}}}');
INSERT INTO "trial_user_attributes" VALUES(13,13,'tuner','{"config": {"tile": 2}, "measurements": [{"build": {"seconds": 0.0, "cached": true, "binary": "binary-be1ef82316f5c437c9a79161"}, "run": {"report": {"throughput": 20.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}], "last_verdict": {"outcome": "ok", "constraints": {"memory": -0.9907802024941603}, "measurement": 0, "figures": {"objective": 20.0}}}');
INSERT INTO "trial_user_attributes" VALUES(14,14,'tuner','{"config": {"tile": 4}, "measurements": [{"build": {"seconds": 0.0, "cached": true, "binary": "binary-6d3e1a40e1ac4e74cfd9024e"}, "run": {"report": {"throughput": 40.0, "peak_bytes": 209715200, "time_to_first_token": 0.5, "time_per_output_token": 0.01, "outputs": {}}, "seconds": 1.0, "host": "host"}}], "last_verdict": {"outcome": "ok", "constraints": {"memory": -0.9907802024941603}, "measurement": 0, "figures": {"objective": 40.0}}}');
INSERT INTO "trial_user_attributes" VALUES(15,15,'tuner','{"config": {"x": 1}, "measurements": [{"started_at": "2026-12-31T05:16:32.787+00:00", "ended_at": "2026-12-31T05:16:32.799+00:00", "build": {"seconds": 0.0, "cached": true, "binary": "binary-068a9ca0162f0f87c12d2557"}, "run": {"report": {"throughput": 10.0, "peak_bytes": 104857600, "time_to_first_token": 1.0}, "seconds": 1.0, "host": "host", "devices": 1}}, {"purpose": "drift", "started_at": "2026-12-31T05:16:33.116+00:00", "ended_at": "2026-12-31T05:16:33.127+00:00", "build": {"seconds": 0.0, "cached": true}, "run": {"report": {"throughput": 10.0, "peak_bytes": 104857600, "time_to_first_token": 1.0}, "seconds": 1.0, "host": "host", "devices": 1}}, {"purpose": "comparing", "started_at": "2026-12-31T05:16:33.211+00:00", "ended_at": "2026-12-31T05:16:33.216+00:00", "build": {"seconds": 0.0, "cached": true}, "run": {"report": {"throughput": 10.0, "peak_bytes": 104857600, "time_to_first_token": 1.0}, "seconds": 1.0, "host": "host", "devices": 1}}, {"purpose": "comparing", "started_at": "2026-12-31T05:16:33.255+00:00", "ended_at": "2026-12-31T05:16:33.260+00:00", "build": {"seconds": 0.0, "cached": true}, "run": {"report": {"throughput": 10.0, "peak_bytes": 104857600, "time_to_first_token": 1.0}, "seconds": 1.0, "host": "host", "devices": 1}}, {"purpose": "comparing", "updates": 1, "started_at": "2026-12-31T05:16:34.071+00:00", "ended_at": "2026-12-31T05:16:34.076+00:00", "build": {"seconds": 0, "cached": true}, "run": {"report": {"throughput": 10.0, "peak_bytes": 104857600, "time_to_first_token": 1.0}, "seconds": 1.0, "host": "host", "devices": 1}}, {"purpose": "comparing", "updates": 1, "started_at": "2026-12-31T05:16:34.115+00:00", "ended_at": "2026-12-31T05:16:34.123+00:00", "build": {"seconds": 0, "cached": true}, "run": {"report": {"throughput": 10.0, "peak_bytes": 104857600, "time_to_first_token": 1.0}, "seconds": 1.0, "host": "host", "devices": 1}}], "last_verdict": {"outcome": "ok", "constraints": {"memory": -0.777777777778}, "measurement": 0, "figures": {"objective": 10.0}}}');
INSERT INTO "trial_user_attributes" VALUES(16,16,'tuner','{"config": {"x": 2}, "measurements": [{"started_at": "2026-12-31T05:16:32.890+00:00", "ended_at": "2026-12-31T05:16:32.901+00:00", "build": {"seconds": 0.0, "cached": true, "binary": "binary-6e51985169af352674855f2e"}, "run": {"report": {"throughput": 20.0, "peak_bytes": 209715200, "time_to_first_token": 2.0}, "seconds": 1.0, "host": "host", "devices": 1}}, {"purpose": "comparing", "updates": 1, "started_at": "2026-12-31T05:16:34.021+00:00", "ended_at": "2026-12-31T05:16:34.032+00:00", "build": {"seconds": 0, "cached": true}, "run": {"report": {"throughput": 20.0, "peak_bytes": 209715200, "time_to_first_token": 2.0}, "seconds": 1.0, "host": "host", "devices": 1}}, {"purpose": "comparing", "updates": 1, "started_at": "2026-12-31T05:16:34.163+00:00", "ended_at": "2026-12-31T05:16:34.168+00:00", "build": {"seconds": 0, "cached": true}, "run": {"report": {"throughput": 20.0, "peak_bytes": 209715200, "time_to_first_token": 2.0}, "seconds": 1.0, "host": "host", "devices": 1}}], "last_verdict": {"outcome": "ok", "constraints": {"memory": -0.555555555556}, "measurement": 0, "figures": {"objective": 20.0}}}');
INSERT INTO "trial_user_attributes" VALUES(17,17,'tuner','{"config": {"x": 3}, "measurements": [{"started_at": "2026-12-31T05:16:32.979+00:00", "ended_at": "2026-12-31T05:16:32.991+00:00", "build": {"seconds": 0.0, "cached": true, "binary": "binary-f3fa4dbf536581c3e04eab9c"}, "run": {"report": {}, "seconds": 1.0, "host": "host", "devices": 1}, "failure": {"kind": "crash", "evidence": "it died"}}], "last_verdict": {"outcome": "crash", "reason": "it died", "constraints": {"failure": 1.0}, "measurement": 0}}');
INSERT INTO "trial_user_attributes" VALUES(18,18,'tuner','{"config": {"x": 4}, "measurements": [{"started_at": "2026-12-31T05:16:33.067+00:00", "ended_at": "2026-12-31T05:16:33.079+00:00", "build": {"seconds": 0.0, "cached": true, "binary": "binary-f5a9a71dc0043c19f29a12e3"}, "run": {"report": {"throughput": 40.0, "peak_bytes": 419430400, "time_to_first_token": 4.0}, "seconds": 1.0, "host": "host", "devices": 1}}, {"purpose": "comparing", "started_at": "2026-12-31T05:16:33.168+00:00", "ended_at": "2026-12-31T05:16:33.179+00:00", "build": {"seconds": 0.0, "cached": true}, "run": {"report": {"throughput": 40.0, "peak_bytes": 419430400, "time_to_first_token": 4.0}, "seconds": 1.0, "host": "host", "devices": 1}}, {"purpose": "comparing", "started_at": "2026-12-31T05:16:33.295+00:00", "ended_at": "2026-12-31T05:16:33.300+00:00", "build": {"seconds": 0.0, "cached": true}, "run": {"report": {"throughput": 40.0, "peak_bytes": 419430400, "time_to_first_token": 4.0}, "seconds": 1.0, "host": "host", "devices": 1}}], "last_verdict": {"outcome": "screened", "reason": "x=4 is outside the space", "constraints": {"legal": 1.0}, "set_aside": "excluded", "measurement": 0, "figures": {"objective": 40.0}}}');
INSERT INTO "trial_user_attributes" VALUES(19,19,'tuner','{"config": {"x": 5}, "measurements": [{"updates": 1, "started_at": "2026-12-31T05:16:33.963+00:00", "ended_at": "2026-12-31T05:16:33.971+00:00", "build": {"seconds": 0, "cached": true, "binary": "binary-093ffb47dc449f3383b003c9"}, "run": {"report": {"throughput": 50.0, "peak_bytes": 524288000, "time_to_first_token": 5.0}, "seconds": 1.0, "host": "host", "devices": 1}}], "last_verdict": {"outcome": "over_limit", "reason": "memory is 500 MiB, and the limit is 450 MiB", "constraints": {"memory": 0.111111111111}, "measurement": 0, "figures": {"objective": 50.0}}}');
CREATE TABLE trial_values (
	trial_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	value FLOAT, 
	value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_value_id), 
	UNIQUE (trial_id, objective), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_values" VALUES(12,1,0,10.0,'FINITE');
INSERT INTO "trial_values" VALUES(13,2,0,10.0,'FINITE');
INSERT INTO "trial_values" VALUES(14,3,0,10.0,'FINITE');
INSERT INTO "trial_values" VALUES(15,4,0,20.0,'FINITE');
INSERT INTO "trial_values" VALUES(16,5,0,20.0,'FINITE');
INSERT INTO "trial_values" VALUES(17,6,0,0.0,'FINITE');
INSERT INTO "trial_values" VALUES(18,7,0,0.0,'FINITE');
INSERT INTO "trial_values" VALUES(19,8,0,0.0,'FINITE');
INSERT INTO "trial_values" VALUES(20,12,0,10.0,'FINITE');
INSERT INTO "trial_values" VALUES(21,13,0,20.0,'FINITE');
INSERT INTO "trial_values" VALUES(22,14,0,40.0,'FINITE');
INSERT INTO "trial_values" VALUES(33,17,0,0.0,'FINITE');
INSERT INTO "trial_values" VALUES(34,18,0,40.0,'FINITE');
INSERT INTO "trial_values" VALUES(35,19,0,50.0,'FINITE');
INSERT INTO "trial_values" VALUES(37,15,0,10.0,'FINITE');
INSERT INTO "trial_values" VALUES(38,16,0,20.0,'FINITE');
CREATE TABLE trials (
	trial_id INTEGER NOT NULL, 
	number INTEGER, 
	study_id INTEGER, 
	state VARCHAR(8) NOT NULL, 
	datetime_start DATETIME, 
	datetime_complete DATETIME, 
	PRIMARY KEY (trial_id), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2026-12-25 14:37:17.622107','2026-12-25 14:37:17.835675');
INSERT INTO "trials" VALUES(2,1,1,'COMPLETE','2026-12-25 14:37:17.876022','2026-12-25 14:37:18.016862');
INSERT INTO "trials" VALUES(3,2,1,'COMPLETE','2026-12-25 14:37:18.033812','2026-12-25 14:37:18.176385');
INSERT INTO "trials" VALUES(4,3,1,'COMPLETE','2026-12-25 14:37:18.198149','2026-12-25 14:37:18.333874');
INSERT INTO "trials" VALUES(5,4,1,'COMPLETE','2026-12-25 14:37:18.359437','2026-12-25 14:37:18.509445');
INSERT INTO "trials" VALUES(6,5,1,'COMPLETE','2026-12-25 14:37:18.548554','2026-12-25 14:37:18.600985');
INSERT INTO "trials" VALUES(7,6,1,'COMPLETE','2026-12-25 14:37:18.636093','2026-12-25 14:37:18.713869');
INSERT INTO "trials" VALUES(8,7,1,'COMPLETE','2026-12-25 14:37:18.769677','2026-12-25 14:37:18.803972');
INSERT INTO "trials" VALUES(9,0,2,'RUNNING','2026-12-25 14:37:20.010655',NULL);
INSERT INTO "trials" VALUES(10,1,2,'RUNNING','2026-12-25 14:37:20.156463',NULL);
INSERT INTO "trials" VALUES(11,2,2,'RUNNING','2026-12-25 14:37:20.255100',NULL);
INSERT INTO "trials" VALUES(12,0,3,'COMPLETE','2026-12-25 14:37:20.752243','2026-12-25 14:37:20.828226');
INSERT INTO "trials" VALUES(13,1,3,'COMPLETE','2026-12-25 14:37:20.853549','2026-12-25 14:37:20.897825');
INSERT INTO "trials" VALUES(14,2,3,'COMPLETE','2026-12-25 14:37:20.919539','2026-12-25 14:37:20.977222');
INSERT INTO "trials" VALUES(15,0,4,'COMPLETE','2026-12-31 05:16:32.753299','2026-12-31 05:16:32.811323');
INSERT INTO "trials" VALUES(16,1,4,'COMPLETE','2026-12-31 05:16:32.861573','2026-12-31 05:16:32.908736');
INSERT INTO "trials" VALUES(17,2,4,'COMPLETE','2026-12-31 05:16:32.945600','2026-12-31 05:16:32.994102');
INSERT INTO "trials" VALUES(18,3,4,'COMPLETE','2026-12-31 05:16:33.033344','2026-12-31 05:16:33.082058');
INSERT INTO "trials" VALUES(19,4,4,'COMPLETE','2026-12-31 05:16:33.925734','2026-12-31 05:16:33.974497');
CREATE TABLE tuner_leases (
	study VARCHAR(32) NOT NULL, 
	token VARCHAR(32) NOT NULL, 
	host VARCHAR(255), 
	pid INTEGER, 
	renewed_at DOUBLE, 
	spent_seconds DOUBLE NOT NULL, 
	stopped_by TEXT, 
	PRIMARY KEY (study)
);
INSERT INTO "tuner_leases" VALUES('396e9cf77665','','host',24046,1.79869419196401548379e+09,2.29401908600016213313e+00,NULL);
INSERT INTO "tuner_leases" VALUES('95cc10b2adfd','','host',24046,1.79869419216401433938e+09,6.24407970999982353532e-01,NULL);
INSERT INTO "tuner_leases" VALUES('662aabd1e3c4','','host',24046,1.79869419241599440579e+09,5.22532939000029728049e-01,NULL);
INSERT INTO "tuner_leases" VALUES('504fd9729721','','host',24046,1.79869419431600427623e+09,1.36881417399990823469e+00,NULL);
CREATE TABLE tuner_memory_observations (
	id INTEGER NOT NULL, 
	device VARCHAR(255) NOT NULL, 
	backend VARCHAR(255) NOT NULL, 
	versions TEXT NOT NULL, 
	observation TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "tuner_memory_observations" VALUES(1,'cpu','iree','{"iree-base-compiler": "3.14.0", "iree-base-runtime": "3.14.0"}','{"model":"3c6914ff7f565143","config":{"dtype":"fp16","kv_dtype":"fp16","batch_size":1,"tp_degree":1,"block_seq_stride":32,"weight_layout":"rows","panel_width":16,"tile_rows":6,"attention":"fused","num_cores":2,"worker_spin_us":0,"projections":"separate","layers":"unrolled","prefill_chunk":0,"prefill_logits":"last","sampling":"host","allocator":"default","--iree-opt-level":null},"predicted":[{"low":346560,"likely":346560,"high":346560},{"low":24576,"likely":24576,"high":24576},{"low":123648,"likely":159756,"high":265490},{"low":35651584,"likely":42991616,"high":54525952}],"peak_bytes":209715200,"is_lower_bound":false}');
INSERT INTO "tuner_memory_observations" VALUES(2,'cpu','iree','{"iree-base-compiler": "3.14.0", "iree-base-runtime": "3.14.0"}','{"model":"3c6914ff7f565143","config":{"dtype":"fp32","kv_dtype":"fp32","batch_size":1,"tp_degree":1,"block_seq_stride":32,"weight_layout":"rows","panel_width":16,"tile_rows":6,"attention":"fused","num_cores":2,"worker_spin_us":0,"projections":"separate","layers":"unrolled","prefill_chunk":0,"prefill_logits":"last","sampling":"host","allocator":"default","--iree-opt-level":null},"predicted":[{"low":691200,"likely":691200,"high":691200},{"low":49152,"likely":49152,"high":49152},{"low":123648,"likely":159756,"high":265490},{"low":35651584,"likely":42991616,"high":54525952}],"peak_bytes":209715200,"is_lower_bound":false}');
INSERT INTO "tuner_memory_observations" VALUES(3,'cpu','iree','{"iree-base-compiler": "3.14.0", "iree-base-runtime": "3.14.0"}','{"model":"3c6914ff7f565143","config":{"dtype":"fp32","kv_dtype":"fp32","batch_size":1,"tp_degree":1,"block_seq_stride":32,"weight_layout":"rows","panel_width":16,"tile_rows":6,"attention":"fused","num_cores":2,"worker_spin_us":0,"projections":"separate","layers":"unrolled","prefill_chunk":0,"prefill_logits":"last","sampling":"host","allocator":"default","--iree-opt-level":"O3"},"predicted":[{"low":691200,"likely":691200,"high":691200},{"low":49152,"likely":49152,"high":49152},{"low":123648,"likely":159756,"high":265490},{"low":35651584,"likely":42991616,"high":54525952}],"peak_bytes":209715200,"is_lower_bound":false}');
INSERT INTO "tuner_memory_observations" VALUES(4,'cpu','iree','{"iree-base-compiler": "3.14.0", "iree-base-runtime": "3.14.0"}','{"model":"3c6914ff7f565143","config":{"dtype":"fp32","kv_dtype":"fp32","batch_size":2,"tp_degree":1,"block_seq_stride":32,"weight_layout":"rows","panel_width":16,"tile_rows":6,"attention":"fused","num_cores":2,"worker_spin_us":0,"projections":"separate","layers":"unrolled","prefill_chunk":0,"prefill_logits":"last","sampling":"host","allocator":"default","--iree-opt-level":null},"predicted":[{"low":691200,"likely":691200,"high":691200},{"low":73728,"likely":73728,"high":73728},{"low":247296,"likely":319512,"high":530980},{"low":35651584,"likely":42991616,"high":54525952}],"peak_bytes":209715200,"is_lower_bound":false}');
INSERT INTO "tuner_memory_observations" VALUES(5,'cpu','iree','{"iree-base-compiler": "3.14.0", "iree-base-runtime": "3.14.0"}','{"model":"3c6914ff7f565143","config":{"dtype":"fp32","kv_dtype":"fp32","batch_size":2,"tp_degree":1,"block_seq_stride":32,"weight_layout":"rows","panel_width":16,"tile_rows":6,"attention":"fused","num_cores":2,"worker_spin_us":0,"projections":"separate","layers":"unrolled","prefill_chunk":0,"prefill_logits":"last","sampling":"host","allocator":"default","--iree-opt-level":"O3"},"predicted":[{"low":691200,"likely":691200,"high":691200},{"low":73728,"likely":73728,"high":73728},{"low":247296,"likely":319512,"high":530980},{"low":35651584,"likely":42991616,"high":54525952}],"peak_bytes":209715200,"is_lower_bound":false}');
CREATE TABLE tuner_trials (
	study VARCHAR(32) NOT NULL, 
	number INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	outcome VARCHAR(32) NOT NULL, 
	value DOUBLE NOT NULL, 
	spent BOOLEAN NOT NULL, 
	PRIMARY KEY (study, number)
);
INSERT INTO "tuner_trials" VALUES('396e9cf77665',0,1,'ok',10.0,1);
INSERT INTO "tuner_trials" VALUES('396e9cf77665',1,2,'ok',10.0,1);
INSERT INTO "tuner_trials" VALUES('396e9cf77665',2,3,'ok',10.0,1);
INSERT INTO "tuner_trials" VALUES('396e9cf77665',3,4,'ok',20.0,1);
INSERT INTO "tuner_trials" VALUES('396e9cf77665',4,5,'ok',20.0,1);
INSERT INTO "tuner_trials" VALUES('396e9cf77665',5,6,'compile_error',0.0,1);
INSERT INTO "tuner_trials" VALUES('396e9cf77665',6,7,'compile_error',0.0,1);
INSERT INTO "tuner_trials" VALUES('396e9cf77665',7,8,'screened',0.0,0);
INSERT INTO "tuner_trials" VALUES('95cc10b2adfd',0,9,'compiled',0.0,1);
INSERT INTO "tuner_trials" VALUES('95cc10b2adfd',1,10,'compiled',0.0,1);
INSERT INTO "tuner_trials" VALUES('95cc10b2adfd',2,11,'compiled',0.0,1);
INSERT INTO "tuner_trials" VALUES('662aabd1e3c4',0,12,'ok',10.0,1);
INSERT INTO "tuner_trials" VALUES('662aabd1e3c4',1,13,'ok',20.0,1);
INSERT INTO "tuner_trials" VALUES('662aabd1e3c4',2,14,'ok',40.0,1);
INSERT INTO "tuner_trials" VALUES('504fd9729721',0,15,'ok',10.0,1);
INSERT INTO "tuner_trials" VALUES('504fd9729721',1,16,'ok',20.0,1);
INSERT INTO "tuner_trials" VALUES('504fd9729721',2,17,'crash',0.0,1);
INSERT INTO "tuner_trials" VALUES('504fd9729721',3,18,'screened',40.0,1);
INSERT INTO "tuner_trials" VALUES('504fd9729721',4,19,'over_limit',50.0,1);
CREATE TABLE version_info (
	version_info_id INTEGER NOT NULL, 
	schema_version INTEGER, 
	library_version VARCHAR(256), 
	PRIMARY KEY (version_info_id), 
	CHECK (version_info_id=1)
);
INSERT INTO "version_info" VALUES(1,12,'5.1.0');
CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name);
CREATE INDEX ix_trials_study_id ON trials (study_id);
CREATE INDEX ix_tuner_memory_observations_device ON tuner_memory_observations (device);
CREATE INDEX tuner_trials_by_rank ON tuner_trials (study, outcome, value);
COMMIT;
