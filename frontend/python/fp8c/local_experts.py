"""A converted module that holds stacks of experts' weights. Under expert parallelism, a rank has only some experts."""

import torch
from torch import Tensor

from fp8c.converted import Converted
from fp8c.recipes import Choices
from fp8c.state import State, fresh
from fp8c.tracing import untraced
from fp8c.weights import local_part


class LocalExperts(Converted):
    """Each stack has a history for each of this rank's experts."""

    fp8c_original: type[torch.nn.Module]

    def _stack_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def extra_repr(self) -> str:
        return f"recipe={self.fp8c_recipe}"

    def _local_stack(self) -> Tensor:
        return local_part(getattr(self, self._stack_names()[-1]))

    def _fresh_state(self, choices: Choices) -> State:
        stack = self._local_stack()
        return {
            f"{stack_name}.{name}": fresh([len(stack), *shape], torch.float32, stack.device)
            for stack_name in self._stack_names()
            for name, shape in choices.state_shapes.items()
        }

    @untraced
    def _keep_local_histories(self) -> None:
        self.fp8c_state.update(self._fresh_state(Choices(self.fp8c_recipe)))

    def fit_state(self) -> None:
        """A module that is sharded after its conversion has histories for more experts than it keeps."""
        if any(history.shape[0] != self._local_stack().shape[0] for history in self.fp8c_state.values()):
            self._keep_local_histories()

    def _histories(self) -> State:
        self.fit_state()
        return self.fp8c_state and self.state_on(self._local_stack().device)
