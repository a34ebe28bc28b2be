from benchmarks.inner_loops import OLDEST_LLVM, llvm_tool
from tests.support.tools import require


def require_llvm(tool):
    """Return the path of an LLVM tool that is new enough, or skip the test and name it."""
    return llvm_tool(tool) or require(f"{tool}-{OLDEST_LLVM}", f"llvm-{OLDEST_LLVM}")
