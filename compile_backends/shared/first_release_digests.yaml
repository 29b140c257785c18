# The first release keyed its caches by the bytes of the source. For code that still does what it did then, this
# maps today's digest to that one, so that those caches are still found. Delete an entry when its code changes.

# toolchains/iree/weights
c0e7d09226c1e200556279db662e759eda6e8f662ee9aa4190fb2cadd643905c: 049b43511d5c87136a664bb0f544a57111a54096f8ad4aff7c87fbee8348024a

# toolchains/iree/model
c573c93aeb46c4127ae551bcded2f163b181794e142d5ffdcd669b7b73c93d13: 757f1bc855f40d757aebb9c1ce0f7d9ad1b93dc9379edd9ce670717227fccbeb

# toolchains/neuron/runtime/compiler.py toolchains/neuron/runtime/flags.py
397e008a9e24f2c7ad019f49a9c427f4c38b8576fb74788cc33b6a518cfa6432: 92dccf9d4e7bf846816bf24663aec9431316456f9526722221a9c0ba2b981b0e

# toolchains/qaic/runtime/compiler.py
263f0f6e36ea44d47fce6d63f389069728054aa3d832676f73c84e850da01819: f402ae4f03b65a483ccb78e017a352c33ff20fca17d41b24b0830df961ddca66

# toolchains/pytorch/runtime/loaders.py shared/frameworks/runtime/pretrained.py
298490875a6c2907f6a54a48798f79bf18164f495b88cdba4a4bb033728706bd: db8c5b71960fde8dfd537051fee4a9c069a5a85eed13722aeae2ed7d10a8a88e
