# The change that the benchmark gives nodeconfig, as a plain playbook would make it.
- hosts: all
  gather_facts: false
  tasks:
    - name: Edit the kubelet's config
      ansible.builtin.lineinfile:
        path: /var/lib/kubelet/config.yaml
        regexp: "^maxPods:"
        line: "maxPods: {{ pods }}"
    - name: Restart the kubelet
      ansible.builtin.systemd:
        name: kubelet
        state: restarted
    - name: Wait until it is healthy
      ansible.builtin.uri:
        url: http://127.0.0.1:10248/healthz
      register: health
      until: health.status == 200
      retries: 60
      delay: 1
