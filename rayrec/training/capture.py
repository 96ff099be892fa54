"""Replaying a training step as one CUDA graph, since launching its kernels one by one takes longer than they run."""

from collections.abc import Callable

import torch

WARM_UP_CALLS = 3  # libraries allocate workspaces and choose kernels on first use, which cannot be captured


class CapturedStep:
    """Each call takes one step. It must always be the same one, and use only tensors that stay where they are.

    If the step cannot be captured it runs as it is, and `failure` says why. The step is not kept, since a cycle through
    its trainer would hold the graph's memory until a garbage collection, which could then spoil another capture.
    """

    def __init__(self) -> None:
        self.calls, self.stream = 0, torch.cuda.Stream()
        self.graph: torch.cuda.CUDAGraph | None = None
        self.failure: str | None = None

    def __call__(self, step: Callable[[], None]) -> None:
        self.calls += 1
        if self.calls <= WARM_UP_CALLS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                step()
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if self.calls == WARM_UP_CALLS + 1:
            self._capture(step)
        (step if self.graph is None else self.graph.replay)()

    def _capture(self, step: Callable[[], None]) -> None:
        """Capturing records the step's kernels and runs none of them."""
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[torch.cuda.current_device()]
        random_state = generator.clone_state()
        try:
            # `graph` leaves its stream only on success. Other threads, such as Ray's, may go on using CUDA.
            with (
                torch.cuda.stream(self.stream),
                torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"),
            ):
                step()
        except RuntimeError as error:
            generator.graphsafe_set_state(random_state)  # a failed capture may leave it in capturing mode
            self.failure = str(error.__context__ or error).splitlines()[0]
        else:
            self.graph = graph
