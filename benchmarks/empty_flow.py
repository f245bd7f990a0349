"""What Prefect costs by itself: a flow that does nothing, on its temporary server."""

import prefect


@prefect.flow
def empty() -> None:
    pass


if __name__ == "__main__":
    empty()
