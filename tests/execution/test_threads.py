from threadpoolctl import threadpool_info, threadpool_limits

from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.threads import one_blas_thread


def blas_threads(_=None):
    return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}


def test_tasks_have_one_blas_thread_whoever_set_a_limit_before(session):
    with threadpool_limits(2, "blas"):
        with one_blas_thread():
            assert blas_threads() == {1}
        graph = Graph()
        tasks = [graph.add(blas_threads, number) for number in range(8)]
        assert session.compute(graph, tasks) == [{1}] * 8
        assert blas_threads() == {2}
