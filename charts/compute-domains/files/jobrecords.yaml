apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobrecords.compute-domains.resource.nvidia.com
spec:
  group: compute-domains.resource.nvidia.com
  scope: Namespaced
  names:
    kind: JobRecord
    listKind: JobRecordList
    plural: jobrecords
    singular: jobrecord
  versions:
    - name: v1beta1
      served: true
      storage: true
      additionalPrinterColumns:
        - { name: Kind, type: string, jsonPath: ".job.owners[0].kind" }
        - { name: Job, type: string, jsonPath: ".job.owners[0].name" }
        - { name: Nodes, type: integer, jsonPath: .job.nodeCount }
        - { name: First-Fault, type: string, jsonPath: ".job.timeline[0].type" }
        - { name: Ended, type: date, jsonPath: .job.endedAt }
      schema:
        openAPIV3Schema:
          type: object
          description: What one job had of the fabric, and what went wrong with it. The controller writes it, and it outlasts the job.
          required: [job, writer]
          properties:
            apiVersion: { type: string }
            kind: { type: string }
            metadata: { type: object }
            job:
              type: object
              description: The job, or one replica of a workload that has a gang for each.
              required: [gang, domain, queuedAt, nodeCount, rackCount]
              properties:
                gang: { type: string, description: "Tells the job from others in its domain." }
                owners:
                  type: array
                  description: The job, and then the owner of a Job, such as a CronJob. Bare pods have none.
                  maxItems: 2
                  items:
                    type: object
                    description: One owner.
                    required: [kind, name, uid]
                    properties:
                      kind: { type: string, description: Its kind. }
                      name: { type: string, description: Its name. }
                      uid: { type: string, description: Its UID. }
                domain:
                  type: object
                  description: The ComputeDomain that it used.
                  required: [name, uid]
                  properties:
                    name: { type: string, description: Its name. }
                    uid: { type: string, description: Its UID. }
                queuedAt:
                  {
                    type: string,
                    format: date-time,
                    description: "When a Job was created, or any other workload's first claim.",
                  }
                startedAt:
                  {
                    type: string,
                    format: date-time,
                    description: When all of its pods first had a node that was Ready.,
                  }
                endedAt: { type: string, format: date-time, description: When its last pod was seen to end or go. }
                waits:
                  type: array
                  description: What it waited for until it started, longest first.
                  maxItems: 8
                  items:
                    type: object
                    description: One wait.
                    required: [reason, seconds]
                    properties:
                      reason:
                        {
                          type: string,
                          description: "Admission, Scheduling, Fabric, DomainDeleted, or why a node was not Ready.",
                        }
                      seconds: { type: integer, description: How long in all. }
                      message: { type: string, description: "The node, and what it said." }
                nodeCount: { type: integer, description: How many nodes it has had. }
                nodes:
                  type: array
                  description: The first 72 of them by name.
                  maxItems: 72
                  items:
                    type: object
                    description: One node.
                    required: [name]
                    properties:
                      name: { type: string, description: The name of the Node. }
                      rack: { type: string, description: "Its clique, if a daemon has reported one." }
                rackCount: { type: integer, description: How many racks it has had. }
                racks:
                  type: array
                  description: The first 32 of them by name.
                  maxItems: 32
                  items:
                    type: object
                    description: One rack.
                    required: [name, nodeCount]
                    properties:
                      name: { type: string, description: The clique's ID. }
                      nodeCount: { type: integer, description: How many nodes the job had in it. }
                pods:
                  type: array
                  description: The names of its first 18 pods.
                  maxItems: 18
                  items: { type: string }
                timeline:
                  type: array
                  description: The first 16 and the last 16 entries, oldest first. The first is the first fault.
                  maxItems: 32
                  items:
                    type: object
                    description: A fault, or the end of one.
                    required: [time, type, message]
                    properties:
                      time: { type: string, format: date-time, description: When it happened or was seen. }
                      type:
                        {
                          type: string,
                          description: "IMEXRestarted, NodeLost, NodeUnhealthy, LinkLost, DomainDeleted, NodeRecovered or LinksRestored.",
                        }
                      node: { type: string, description: The node at fault. }
                      pod: { type: string, description: The job's pod on that node. }
                      message: { type: string, description: The cause or what was seen. }
                omittedEntries: { type: integer, description: How many entries were left out in between. }
                gaps:
                  type: array
                  description: The times in which a fault could have passed unseen.
                  maxItems: 8
                  items:
                    type: object
                    description: One such time.
                    required: [reason, from]
                    properties:
                      reason:
                        {
                          type: string,
                          description: "NoController, WatchBroken, HostManaged, AdoptedDaemons or LinksUnchecked.",
                        }
                      from: { type: string, format: date-time, description: Its start. }
                      to: { type: string, format: date-time, description: "Its end, unless it lasts." }
            writer:
              type: object
              description: The last write, from which the next leader tells how long nobody has watched.
              required: [time]
              properties:
                time: { type: string, format: date-time, description: When it was sent. }
                term: { type: integer, description: The count of the lease's transitions at that time. }
