refuse() { echo "A fork's code must not run here: $1" >&2; exit 1; }
# A folder is closed only to the fork's group, because later jobs may use it as another user.
deny() {
  for folder; do
    [ -d "$folder" ] || continue
    chgrp 65533 "$folder" && chmod g= "$folder" || true
    if $run_as test -x "$folder"; then refuse "it could read $folder. Use a GitLab runner that does not mount that folder read-only."; fi
  done
}
mkdir "$work/home" "$work/measured"
chmod 755 "$work"
for name in SSL_CERT_FILE PIP_CERT REQUESTS_CA_BUNDLE CURL_CA_BUNDLE; do
  file=$(printenv "$name") || continue
  if [ -f "$file" ]; then install -m 644 "$file" "$work/$name" && export "$name=$work/$name"; fi
done
if ! { $run_as true && chown -hR 65534:65533 "$work/code" "$work/home" "$work/measured"; }; then
  refuse "it needs a user of its own. Use an image that starts as root, and has setpriv."
fi
# These hold the variables of the type File, other jobs' files, and the job's script on Kubernetes.
deny "$CI_PROJECT_DIR" "$CI_PROJECT_DIR.tmp" "$CI_BUILDS_DIR"
deny /cache /certs /run/secrets /scripts-* /logs-*
case $0 in */scripts-*/*) deny "${0%/*}";; esac
if [ -n "${DOCKER_HOST:-}" ] || $run_as test -w /run/docker.sock; then
  refuse "it could use Docker. Use a GitLab runner with no DOCKER_HOST and no Docker socket."
fi
printenv PATH | tr : '\n' | while read -r folder; do
  if $run_as test -w "${folder:-.}"; then refuse "it could add programs to ${folder:-.}, which is in PATH. Change the image."; fi
done || exit 1
