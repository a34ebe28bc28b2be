git fetch --quiet origin "$HEAD"
git checkout --quiet "$HEAD"
unset GIT_LFS_SKIP_SMUDGE
${without_token:-} git submodule update --quiet --init --recursive
merge_base=$(git merge-base "$BASE" HEAD)
if git grep --quiet filter=lfs HEAD "$merge_base" -- '*.gitattributes'; then
  git lfs install --local && git lfs pull || { echo "The repository uses Git LFS. Install git-lfs on this agent, and check its access." >&2; exit 1; }
  git lfs fetch origin "$merge_base" || true  # Without the merge base, the head is compared with the history.
fi
